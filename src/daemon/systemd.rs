//! Readiness and watchdog notices, as sd_notify(3) describes them.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use super::slot::Slot;
use crate::usage::State;

pub struct Notifier {
    socket: UnixDatagram,
    address: SocketAddr,
    watchdog: Option<Duration>,
    /// Until readiness has been announced.
    starting_since: Option<Instant>,
}

/// A server that hangs at boot must not run the unit into its start timeout.
const LONGEST_START: Duration = Duration::from_secs(30);
const START_CHECK: Duration = Duration::from_millis(50);
const STATUS_CHECK: Duration = Duration::from_secs(10);

impl Notifier {
    pub fn from_environment() -> Option<Self> {
        let path = env::var("NOTIFY_SOCKET").ok()?;
        let address =
            path.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(&path), SocketAddr::from_abstract_name);
        let socket = UnixDatagram::unbound().ok()?;
        socket.set_nonblocking(true).ok()?;
        let watchdog = env::var("WATCHDOG_USEC").ok().and_then(|micros| micros.parse().ok()).map(Duration::from_micros);
        Some(Self { socket, address: address.ok()?, watchdog, starting_since: Some(Instant::now()) })
    }

    /// Ready means that every bridge has had its first try. The watchdog is fed while no thread is stuck: a server
    /// that is down is not mended by restarting us. Returns how soon to call again.
    pub fn tend(&mut self, slots: &[Slot]) -> Duration {
        let states: Vec<State> = slots.iter().map(|slot| slot.reading().state).collect();
        let unhealthy = states.iter().filter(|state| !state.is_healthy()).count();
        let mut notice = format!("STATUS={} bridges, {unhealthy} unhealthy\n", states.len());
        if self
            .starting_since
            .take_if(|since| !states.contains(&State::Starting) || since.elapsed() > LONGEST_START)
            .is_some()
        {
            notice.push_str("READY=1\n");
        }
        if self.watchdog.is_some() && !slots.iter().any(Slot::is_stuck) {
            notice.push_str("WATCHDOG=1\n");
        }
        self.send(&notice);
        if self.starting_since.is_some() { START_CHECK } else { self.watchdog.map_or(STATUS_CHECK, |limit| limit / 3) }
    }

    pub fn send(&self, notice: &str) {
        if let Err(error) = self.socket.send_to_addr(notice.as_bytes(), &self.address) {
            log::debug!("cannot notify systemd: {error}");
        }
    }
}
