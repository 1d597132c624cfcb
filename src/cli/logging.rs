//! The log: one line for each event, on stderr, with the bridge's name.

use std::io::Write;
use std::{panic, thread};

use env_logger::{Builder, Env};
use log::Level;

use super::escape::printable;

pub fn start() {
    let mut builder = Builder::from_env(Env::default().default_filter_or("info"));
    builder.format(|out, record| {
        // ureq's own trace shows whole requests, with their secrets.
        if record.target().starts_with("ureq") && record.level() > Level::Info {
            return Ok(());
        }
        let thread = thread::current();
        let bridge = thread.name().filter(|&name| name != "main").map(|name| format!("{name}: ")).unwrap_or_default();
        let kind = if record.target() == "maillog" { "maillog " } else { "" };
        let line = format!("{kind}{bridge}{}", record.args());
        writeln!(out, "{:.3} {:<5} {}", jiff::Timestamp::now(), record.level(), printable(&line))
    });
    // A program that has set a logger of its own keeps it.
    let _ = builder.try_init();
    panic::set_hook(Box::new(|panic| log::error!("{panic}")));
}
