//! HTTP and SOCKS5 proxies. Whatever the host, they connect to the port asked for on loopback.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::thread;

use super::Link;

/// The request is heard whole.
pub fn http(link: &mut Link, _: &Mutex<()>) -> io::Result<()> {
    let mut request = link.line()?;
    let port = request.split([' ', ':']).nth(2).unwrap().parse().unwrap();
    while !request.ends_with('\n') {
        request += &format!("\n{}", link.line()?);
    }
    if link.hear("", &request)? {
        link.say("HTTP/1.1 200 Connection established\r\nVia: test\r\n")?;
    }
    relay(link, port)
}

/// The request is heard as `CONNECT HOST:PORT`, and a login before it as `LOGIN USER PASSWORD`.
pub fn socks5(link: &mut Link, _: &Mutex<()>) -> io::Result<()> {
    assert_eq!(link.bytes(1)?, [5]);
    let can_log_in = counted(link)?.contains('\x02');
    link.write(&[5, if can_log_in { 2 } else { 0 }])?;
    if can_log_in {
        assert_eq!(link.bytes(1)?, [1]);
        let login = format!("LOGIN {} {}", counted(link)?, counted(link)?);
        link.hear("", &login)?;
        link.write(&[1, 0])?;
    }
    assert_eq!(link.bytes(4)?, [5, 1, 0, 3], "not a CONNECT to a name");
    let host = counted(link)?;
    let port = u16::from_be_bytes(link.bytes(2)?.try_into().unwrap());
    if link.hear("", &format!("CONNECT {host}:{port}"))? {
        link.write(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0])?;
    }
    relay(link, port)
}

fn counted(link: &mut Link) -> io::Result<String> {
    let length = link.bytes(1)?[0];
    Ok(String::from_utf8(link.bytes(length.into())?).unwrap())
}

fn relay(link: &mut Link, port: u16) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    let (mut from_server, mut to_client) = (server.try_clone()?, link.socket.try_clone()?);
    thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    io::copy(&mut link.stream, &mut &server)?;
    server.shutdown(Shutdown::Both)
}
