//! XML in, validated settings out. Nothing else knows an attribute's name.

mod settings;

pub use settings::*;
