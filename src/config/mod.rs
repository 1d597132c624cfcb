//! XML in, validated settings out. Nothing else knows an attribute's name.

#[cfg(feature = "gateway")]
pub mod gateway;
mod settings;

pub use settings::*;
