//! The binary against real servers. `scripts/test` starts them and runs these tests.

#[path = "../support/mod.rs"]
mod support;

mod content;
mod gateway;
mod lab;
mod login;
mod oauth2;
