//! Publishing and subscribing by mail, in xmlBlaster's protocol.

pub mod wire;
