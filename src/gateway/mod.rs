//! Publishing and subscribing by mail, in xmlBlaster's protocol.

pub mod engine;
pub mod wire;
