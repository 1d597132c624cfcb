//! The servers inside the driver: an SMTP sink that counts, a relay that delays, and an HTTP transformer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use memchr::memmem;
use native_tls::TlsAcceptor;

use crate::wire::Wire;
use crate::{Result, load};

pub struct Arrival {
    pub at: Instant,
    pub subject: String,
    pub bytes: usize,
}

/// Accepts every mail and reports it. It always offers PIPELINING.
pub fn sink(chunking: bool, tls: Option<TlsAcceptor>) -> Result<(u16, Receiver<Arrival>)> {
    let (report, arrivals) = channel();
    let port = listen(move |stream| match &tls {
        Some(tls) => take_mail(Wire::new(tls.accept(stream)?), chunking, &report),
        None => take_mail(Wire::new(stream), chunking, &report),
    })?;
    Ok((port, arrivals))
}

/// Forwards to `target`, adding `round_trip`, and reports when an IMAP server announces mail.
pub fn relay(target: u16, round_trip: Duration) -> Result<(u16, Receiver<Instant>)> {
    let (report, notices) = channel();
    let port = listen(move |client| {
        let server = TcpStream::connect(("127.0.0.1", target))?;
        server.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| forward(&client, &server, round_trip / 2, |_| ()));
            forward(&server, &client, round_trip / 2, |chunk| {
                if chunk.len() < 100 && memmem::find(chunk, b" EXISTS").is_some() {
                    report.send(Instant::now()).ok();
                }
            })
        })
    })?;
    Ok((port, notices))
}

pub fn http_transformer() -> Result<u16> {
    listen(|stream| {
        let mut wire = Wire::new(stream);
        let mut length = 0;
        loop {
            let line = wire.line()?.to_ascii_lowercase();
            if let Some(value) = line.strip_prefix("content-length:") {
                length = value.trim().parse()?;
            } else if line.is_empty() {
                let body = load::transformed(&wire.bytes(length)?);
                wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()))?;
            }
        }
    })
}

/// A session's error only ends that session: whatever it lost is missed in the count.
fn listen(session: impl Fn(TcpStream) -> Result + Clone + Send + 'static) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let session = session.clone();
            thread::spawn(move || {
                stream.set_nodelay(true)?;
                session(stream)
            });
        }
    });
    Ok(port)
}

fn take_mail(mut wire: Wire<impl Read + Write>, chunking: bool, report: &Sender<Arrival>) -> Result {
    wire.send("220 sink\r\n")?;
    let mut mail = Vec::new();
    loop {
        let line = wire.line()?;
        let mut words = line.split(' ');
        let is_whole = match words.next() {
            Some("EHLO") => {
                wire.send(if chunking { "250-sink\r\n250-CHUNKING\r\n" } else { "250-sink\r\n" })?;
                wire.send("250-8BITMIME\r\n250 PIPELINING\r\n")?;
                continue;
            }
            Some("QUIT") => return wire.send("221 bye\r\n").and_then(|()| wire.flush()),
            Some("DATA") => {
                wire.send("354 go on\r\n")?;
                mail = wire.dotted()?;
                true
            }
            Some("BDAT") => {
                mail.extend(wire.bytes(words.next().ok_or("BDAT without a size")?.parse()?)?);
                words.next().is_some()
            }
            _ => false,
        };
        if is_whole {
            let subject = mail.split(|&byte| byte == b'\n').find(|line| line.starts_with(b"Subject:"));
            let subject = String::from_utf8_lossy(subject.unwrap_or_default()).into_owned();
            report.send(Arrival { at: Instant::now(), subject, bytes: mail.len() })?;
            mail.clear();
        }
        wire.send("250 ok\r\n")?;
    }
}

/// Reading goes on while earlier chunks wait, so the delay does not limit the bandwidth.
fn forward(mut from: &TcpStream, mut to: &TcpStream, delay: Duration, observe: impl Fn(&[u8])) -> Result {
    let (queue, chunks) = channel::<(Instant, Vec<u8>)>();
    thread::scope(move |scope| {
        scope.spawn(move || {
            for (due, chunk) in chunks {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&chunk)?;
            }
            to.shutdown(Shutdown::Write)
        });
        let mut buffer = vec![0; 256 * 1024];
        while let count @ 1.. = from.read(&mut buffer)? {
            observe(&buffer[..count]);
            queue.send((Instant::now() + delay, buffer[..count].to_vec()))?;
        }
        Ok(())
    })
}
