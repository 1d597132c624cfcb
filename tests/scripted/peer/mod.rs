//! A server on loopback that records what it hears, and whose answer to any command a test can replace.

pub mod mail;
pub mod proxy;
pub mod stomp;
pub mod tls;
pub mod tokens;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use regex::Regex;

use crate::support::{PATIENCE, within};

/// What a peer does about a command. In a text, `{tag}` is IMAP's tag and `{command}` is what was heard.
#[derive(Clone)]
pub enum Act {
    /// Sends this line in place of the answer.
    Reply(String),
    /// Sends this line, then the usual answer.
    Interject(String),
    /// Sends these bytes and closes the connection.
    HangUp(String),
    Silence,
    /// Answers as usual, but not before `release`.
    Hold,
}

pub fn reply(line: impl Into<String>) -> Act {
    Act::Reply(line.into())
}

pub fn interject(line: impl Into<String>) -> Act {
    Act::Interject(line.into())
}

pub fn hang_up(last_words: impl Into<String>) -> Act {
    Act::HangUp(last_words.into())
}

pub struct Server<S> {
    pub port: u16,
    state: Arc<Mutex<S>>,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    /// Each with the number of times that it still applies. The first that matches wins.
    rules: Vec<(Regex, Act, usize)>,
    heard: Vec<String>,
    sockets: Vec<TcpStream>,
    is_released: bool,
    trickles: bool,
}

/// The server's end of one connection.
pub struct Link {
    stream: BufReader<Box<dyn Duplex>>,
    socket: TcpStream,
    script: Arc<Mutex<Script>>,
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl<S: Send + 'static> Server<S> {
    pub fn start(state: S, serve: fn(&mut Link, &Mutex<S>) -> io::Result<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, state: Arc::new(Mutex::new(state)), script: Arc::default() };
        let (state, script) = (server.state.clone(), server.script.clone());
        thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let (state, script) = (state.clone(), script.clone());
                script.lock().unwrap().sockets.push(socket.try_clone().unwrap());
                thread::spawn(move || {
                    socket.set_nodelay(true).unwrap();
                    let mut link =
                        Link { stream: BufReader::new(Box::new(socket.try_clone().unwrap())), socket, script };
                    serve(&mut link, &state).ok();
                    link.socket.shutdown(Shutdown::Both).ok();
                });
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap()
    }

    /// Acts on the next command that matches the regex. A mail server's greeting is the command `GREETING`.
    pub fn once(&self, pattern: &str, act: Act) {
        self.script.lock().unwrap().rules.push((Regex::new(pattern).unwrap(), act, 1));
    }

    pub fn always(&self, pattern: &str, act: Act) {
        self.script.lock().unwrap().rules.push((Regex::new(pattern).unwrap(), act, usize::MAX));
    }

    pub fn behave(&self) {
        self.script.lock().unwrap().rules.clear();
    }

    pub fn release(&self) {
        self.script.lock().unwrap().is_released = true;
    }

    /// Sends each byte in a packet of its own.
    pub fn trickle(&self) {
        self.script.lock().unwrap().trickles = true;
    }

    /// Says a last word on every connection, and closes it.
    pub fn cut(&self, last_words: &str) {
        for mut socket in &self.script.lock().unwrap().sockets {
            socket.write_all(last_words.as_bytes()).ok();
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn connections(&self) -> usize {
        self.script.lock().unwrap().sockets.len()
    }

    /// The commands so far that match the regex.
    pub fn heard(&self, pattern: &str) -> Vec<String> {
        let pattern = Regex::new(pattern).unwrap();
        self.script.lock().unwrap().heard.iter().filter(|command| pattern.is_match(command)).cloned().collect()
    }

    #[track_caller]
    pub fn wait_to_hear(&self, pattern: &str, count: usize) {
        assert!(within(PATIENCE, || self.heard(pattern).len() >= count), "heard only {:?}", self.heard(pattern));
    }
}

impl<S> Drop for Server<S> {
    fn drop(&mut self) {
        if let (true, Ok(script)) = (thread::panicking(), self.script.lock()) {
            let last = script.heard.iter().skip(script.heard.len().saturating_sub(40));
            eprintln!("--- port {} last heard:", self.port);
            last.for_each(|command| eprintln!("{:.200}", command.escape_debug().to_string()));
        }
    }
}

impl Link {
    /// Records a command and applies the script. Tells whether the usual answer is due.
    fn hear(&mut self, tag: &str, command: &str) -> io::Result<bool> {
        let act = {
            let mut script = self.script.lock().unwrap();
            script.heard.push(command.to_owned());
            let rule = script.rules.iter_mut().find(|(pattern, _, times)| *times > 0 && pattern.is_match(command));
            let Some((_, act, times)) = rule else { return Ok(true) };
            *times -= 1;
            act.clone()
        };
        let fill = |text: &str| text.replace("{tag}", tag).replace("{command}", command);
        match act {
            Act::Reply(line) => self.say(&fill(&line)).map(|()| false),
            Act::Interject(line) => self.say(&fill(&line)).map(|()| true),
            Act::HangUp(words) => self.write(fill(&words).as_bytes()).and(Err(ErrorKind::ConnectionAborted.into())),
            Act::Silence => io::copy(&mut self.stream, &mut io::sink()).and(Err(ErrorKind::UnexpectedEof.into())),
            Act::Hold => Ok(within(PATIENCE, || self.script.lock().unwrap().is_released)),
        }
    }

    fn say(&mut self, line: &str) -> io::Result<()> {
        self.write(format!("{line}\r\n").as_bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let size = if self.script.lock().unwrap().trickles { 1 } else { usize::MAX };
        bytes.chunks(size).try_for_each(|piece| self.stream.get_mut().write_all(piece))
    }

    /// The next line, without its end.
    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end_matches(['\r', '\n']).to_owned()),
        }
    }

    fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Waits a moment for the client to speak or hang up.
    fn has_input(&mut self) -> io::Result<bool> {
        self.socket.set_read_timeout(Some(Duration::from_millis(5)))?;
        let is_quiet = self.stream.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.socket.set_read_timeout(None).map(|()| !is_quiet)
    }

    /// Whether the client has sent more without waiting for our answer.
    fn is_client_ahead(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    fn start_tls(&mut self) -> io::Result<()> {
        let stream = tls::acceptor().accept(self.socket.try_clone()?).map_err(io::Error::other)?;
        self.stream = BufReader::new(Box::new(stream));
        Ok(())
    }
}
