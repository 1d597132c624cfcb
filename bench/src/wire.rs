//! Just enough of a line protocol, of IMAP and of STOMP to fill, empty and count.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::linux::net::TcpStreamExt;
use std::time::Duration;

use crate::Result;

/// How long anything may stay silent before its row fails.
pub const PATIENCE: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 128 * 1024;

/// A connection that holds writes back until a read would block, which pipelines whatever can be pipelined.
pub struct Wire<S = Socket>(BufReader<Corked<S>>);

pub struct Imap(pub Wire);

pub struct Stomp(pub Wire);

pub struct Frame {
    head: String,
    pub body: Vec<u8>,
}

/// Acknowledges at once what it reads. ActiveMQ's STOMP port would otherwise hold small frames back for 40 ms.
pub struct Socket(TcpStream);

struct Corked<S> {
    stream: S,
    held: Vec<u8>,
}

impl Wire {
    pub fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self::new(Socket(stream)))
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, Corked { stream, held: Vec::new() }))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result {
        let corked = self.0.get_mut();
        corked.held.extend_from_slice(bytes.as_ref());
        if corked.held.len() > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result {
        Ok(self.0.get_mut().release()?)
    }

    pub fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.read_through(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }

    pub fn expect(&mut self, start: &str) -> Result<String> {
        let line = self.line()?;
        if line.starts_with(start) { Ok(line) } else { Err(format!("expected {start}, got {line}").into()) }
    }

    pub fn bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// The lines before the lone dot of POP3 and SMTP.
    pub fn dotted(&mut self) -> Result<Vec<u8>> {
        let mut text = Vec::with_capacity(4096);
        while !text.ends_with(b"\r\n.\r\n") {
            self.read_through(b'\n', &mut text)?;
        }
        text.truncate(text.len() - 3);
        Ok(text)
    }

    fn read_through(&mut self, end: u8, into: &mut Vec<u8>) -> Result {
        if self.0.read_until(end, into)? == 0 { Err("the peer closed the connection".into()) } else { Ok(()) }
    }
}

impl Imap {
    /// Logs in and selects the INBOX.
    pub fn open(port: u16, user: &str) -> Result<Self> {
        let mut imap = Self(Wire::connect(port)?);
        imap.0.expect("* OK")?;
        imap.run(&format!("LOGIN {user} secret"))?;
        imap.run("SELECT INBOX")?;
        Ok(imap)
    }

    /// Returns the untagged lines.
    pub fn run(&mut self, command: &str) -> Result<Vec<String>> {
        self.0.send(format!("a {command}\r\n"))?;
        self.finish()
    }

    pub fn finish(&mut self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        loop {
            match self.0.line()? {
                line if line.starts_with("a OK") => return Ok(lines),
                line if line.starts_with("a ") => return Err(line.into()),
                line => lines.push(line),
            }
        }
    }

    pub fn append(&mut self, folder: &str, mails: impl IntoIterator<Item = Vec<u8>>) -> Result {
        self.0.send(format!("a APPEND {folder}"))?;
        for mail in mails {
            self.0.send(format!(" {{{}+}}\r\n", mail.len()))?;
            self.0.send(mail)?;
        }
        self.0.send("\r\n")?;
        self.finish().map(drop)
    }

    pub fn count(&mut self, folder: &str) -> Result<usize> {
        let lines = self.run(&format!("SELECT {folder}"))?;
        let count = lines.iter().rev().find_map(|line| line.strip_prefix("* ")?.strip_suffix(" EXISTS"));
        Ok(count.ok_or("SELECT gave no count")?.parse()?)
    }

    pub fn delete_all(&mut self) -> Result {
        self.0.send("a UID STORE 1:* +FLAGS.SILENT (\\Deleted)\r\na EXPUNGE\r\n")?;
        self.finish()?;
        self.finish().map(drop)
    }
}

impl Stomp {
    pub fn connect(port: u16) -> Result<Self> {
        let mut stomp = Self(Wire::connect(port)?);
        stomp.send("CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest", b"")?;
        stomp.expect("CONNECTED")?;
        Ok(stomp)
    }

    /// `head` is the command and the headers, one a line.
    pub fn send(&mut self, head: &str, body: &[u8]) -> Result {
        self.0.send(head)?;
        self.0.send("\n\n")?;
        self.0.send(body)?;
        self.0.send([0])
    }

    pub fn frame(&mut self) -> Result<Frame> {
        let mut head = Vec::with_capacity(512);
        while !head.ends_with(b"\n\n") {
            self.0.read_through(b'\n', &mut head)?;
            if head == b"\n" {
                head.clear();
            }
        }
        let mut frame = Frame { head: String::from_utf8(head)?, body: Vec::new() };
        if let Some(length) = frame.header("content-length") {
            frame.body = self.0.bytes(length.parse()?)?;
        }
        self.0.read_through(0, &mut frame.body)?;
        frame.body.pop();
        if frame.is("ERROR") { Err(frame.head.into()) } else { Ok(frame) }
    }

    pub fn expect(&mut self, command: &str) -> Result<Frame> {
        let frame = self.frame()?;
        if frame.is(command) { Ok(frame) } else { Err(format!("expected {command}, got {}", frame.head).into()) }
    }
}

impl Frame {
    pub fn is(&self, command: &str) -> bool {
        self.head.starts_with(command)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

impl<S: Write> Corked<S> {
    fn release(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.held)?;
        self.held.clear();
        Ok(())
    }
}

impl<S: Read + Write> Read for Corked<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.release()?;
        self.stream.read(buffer)
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_quickack(true)?;
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
