//! What a bridge's thread shares with the daemon.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use crate::stop::Stop;
use crate::usage::{Gauge, State, Usage};

#[derive(Clone, Debug)]
pub struct Seat {
    pub stop: Stop,
    pub gauge: Gauge,
    pub usage: Usage,
    /// Take what is there, then end.
    pub once: bool,
    poll: Arc<AtomicBool>,
    second_chance: Arc<AtomicBool>,
}

impl Seat {
    pub fn new(usage: &Usage, once: bool) -> io::Result<Self> {
        Ok(Self {
            stop: Stop::new()?,
            gauge: Gauge::new(State::Starting),
            usage: usage.clone(),
            once,
            poll: Arc::default(),
            second_chance: Arc::default(),
        })
    }

    /// Asks the thread to look for mail, or to try again, now.
    pub fn order_poll(&self) {
        self.poll.store(true, SeqCst);
        self.stop.wake();
    }

    /// Asks the thread to try the mails that it has flagged once more.
    pub fn order_second_chance(&self) {
        self.second_chance.store(true, SeqCst);
        self.stop.wake();
    }

    pub(super) fn take_poll(&self) -> bool {
        self.poll.swap(false, SeqCst)
    }

    pub(super) fn take_second_chance(&self) -> bool {
        self.second_chance.swap(false, SeqCst)
    }

    /// Shows what the thread is doing, and when it will next act. Logs a start or a recovery.
    pub(super) fn show(&self, state: State, next: Option<Duration>) {
        let before = self.gauge.set(state, next.and_then(|time| SystemTime::now().checked_add(time)));
        if matches!(state, State::Running | State::Capped) {
            match before {
                State::Starting | State::Standby => log::info!("started"),
                State::Failing => log::info!("started again"),
                _ => {}
            }
        }
    }
}
