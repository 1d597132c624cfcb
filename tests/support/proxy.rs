//! A loopback proxy in front of a lab server. It lists the protocol steps that pass, and can break one of them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::thread;
use std::time::Duration;

use regex::bytes::Regex;

use super::lab;

/// Dropping it cuts its connections and closes its port.
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// A key of [`Proxy::steps`].
    pub step: String,
    /// How many of these steps pass first.
    pub skip: usize,
    /// Whether the step reaches the server, and the fault strikes half-way through what comes back.
    pub in_reply: bool,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Cut,
    /// Nothing moves for a while; then all that was held arrives, late.
    Stall,
    /// The client is cut off, and the server learns of it only after a while.
    ServerUnaware,
    /// The server is cut off, and the client never learns of it.
    ClientUnaware,
}

#[derive(Default)]
struct Shared {
    steps: Mutex<BTreeMap<String, usize>>,
    traffic: AtomicUsize,
    fault: Mutex<Option<Fault>>,
    struck: AtomicBool,
    links: Mutex<Vec<Weak<Link>>>,
    closed: AtomicBool,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    /// Held for the length of a fault, which stops both directions.
    gate: Mutex<()>,
    harm_in_reply: Mutex<Option<Harm>>,
    muted: AtomicBool,
}

impl Proxy {
    /// How long a stall or an unaware server lasts.
    pub const HOLD: Duration = Duration::from_secs(4);

    pub fn new(service: &str) -> Self {
        let server = ("127.0.0.1", lab::port(service));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(SeqCst)) {
                if let Ok(server) = TcpStream::connect(server) {
                    Link::start(client, server, &shared);
                }
            }
        });
        proxy
    }

    pub fn arm(&self, fault: Fault) {
        *self.shared.fault.lock().unwrap() = Some(fault);
    }

    /// Whether the fault has struck and run its course.
    pub fn has_struck(&self) -> bool {
        self.shared.struck.load(SeqCst)
    }

    /// The commands that clients have sent, with their counts.
    pub fn steps(&self) -> BTreeMap<String, usize> {
        self.shared.steps.lock().unwrap().clone()
    }

    /// The number of reads so far, in both directions, heart-beats aside.
    pub fn traffic(&self) -> usize {
        self.shared.traffic.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        TcpStream::connect(("127.0.0.1", self.port)).ok(); // wakes the listener
        self.shared.links.lock().unwrap().iter().filter_map(Weak::upgrade).for_each(|link| link.cut());
    }
}

impl Shared {
    /// Counts the steps in `data`, and gives the fault and its offset if one of them is due.
    fn due(&self, data: &[u8]) -> Option<(usize, Fault)> {
        // An upper-case word or a dot that begins a line or frame, perhaps behind an IMAP tag.
        static STEP: LazyLock<Regex> = LazyLock::new(|| {
            let command = r"(?m-u)(?:^|\x00)((?:[a-zA-Z]*\d+ )?((?:UID )?[A-Z]{3,}|\.))(?: [^\n]*(BODY)|[ \r]|$)";
            Regex::new(command).unwrap()
        });
        let (mut steps, mut fault) = (self.steps.lock().unwrap(), self.fault.lock().unwrap());
        let mut due = None;
        for found in STEP.captures_iter(data) {
            let (start, end) = (found.get(1).unwrap().start(), found.get(0).unwrap().end());
            let mut step = String::from_utf8_lossy(&found[2]).into_owned();
            let frame = data[end..].split(|&byte| byte == 0).next().unwrap();
            if found.get(3).is_some() {
                step += " BODY";
            } else if memchr::memmem::find(frame, b"mailbridge.ledger").is_some() {
                step += " ledger";
            }
            let count = steps.entry(step.clone()).or_default();
            due = due.or(fault.take_if(|fault| fault.step == step && fault.skip == *count).map(|fault| (start, fault)));
            *count += 1;
        }
        due
    }
}

impl Link {
    fn start(client: TcpStream, server: TcpStream, shared: &Arc<Shared>) {
        client.set_nodelay(true).and(server.set_nodelay(true)).ok();
        let (gate, harm_in_reply, muted) = Default::default();
        let link = Arc::new(Link { client, server, gate, harm_in_reply, muted });
        shared.links.lock().unwrap().push(Arc::downgrade(&link));
        for upstream in [true, false] {
            let (link, shared) = (link.clone(), shared.clone());
            thread::spawn(move || link.pump(upstream, &shared));
        }
    }

    fn pump(&self, upstream: bool, shared: &Shared) {
        let (mut from, mut to) = if upstream { (&self.client, &self.server) } else { (&self.server, &self.client) };
        let mut buffer = vec![0; 65536];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut data = &buffer[..length];
            shared.traffic.fetch_add(usize::from(length > 1), SeqCst);
            let strike = if upstream { self.on_request(data, shared) } else { self.on_reply(data) };
            let gate = self.gate.lock().unwrap();
            if let Some((offset, harm)) = strike {
                to.write_all(&data[..offset]).ok();
                data = &data[offset..];
                self.suffer(harm);
                shared.struck.store(true, SeqCst);
            }
            drop(gate);
            // A server that has stopped reading learns that its client has gone only from a failed write.
            if !self.muted.load(SeqCst) && to.write_all(data).is_err() {
                break;
            }
        }
        let _gate = self.gate.lock().unwrap();
        if !self.muted.load(SeqCst) {
            to.shutdown(Shutdown::Write).ok();
        }
    }

    fn on_request(&self, data: &[u8], shared: &Shared) -> Option<(usize, Harm)> {
        let (offset, fault) = shared.due(data)?;
        if fault.in_reply {
            *self.harm_in_reply.lock().unwrap() = Some(fault.harm);
            return None;
        }
        Some((offset, fault.harm))
    }

    fn on_reply(&self, data: &[u8]) -> Option<(usize, Harm)> {
        self.harm_in_reply.lock().unwrap().take().map(|harm| (data.len() / 2, harm))
    }

    fn suffer(&self, harm: Harm) {
        match harm {
            Harm::Cut => self.cut(),
            Harm::Stall => thread::sleep(Proxy::HOLD),
            Harm::ServerUnaware => {
                self.client.shutdown(Shutdown::Both).ok();
                thread::sleep(Proxy::HOLD);
                self.cut();
            }
            Harm::ClientUnaware => {
                self.muted.store(true, SeqCst);
                self.server.shutdown(Shutdown::Both).ok();
            }
        }
    }

    fn cut(&self) {
        self.muted.store(true, SeqCst);
        self.client.shutdown(Shutdown::Both).ok();
        self.server.shutdown(Shutdown::Both).ok();
    }
}
