//! Tunnels through HTTP and SOCKS5 proxies. The proxy looks up the server's name.

use std::io::{self, Read, Write};
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::socket::Socket;
use super::{Endpoint, Proxy, ProxyKind};
use crate::failure::{Failure, Result};
use crate::limits;
use crate::stop::Stop;

pub fn tunnel(proxy: &Proxy, endpoint: &Endpoint, stop: &Stop) -> Result<Socket> {
    let open = || -> io::Result<Socket> {
        let mut socket = Socket::connect(&proxy.host, proxy.port, endpoint.timeouts, stop)?;
        match proxy.kind {
            ProxyKind::Http => http_connect(&mut socket, proxy, endpoint)?,
            ProxyKind::Socks5 => socks5_connect(&mut socket, proxy, endpoint)?,
        }
        Ok(socket)
    };
    open().map_err(|error| {
        Failure::bridge(format!("connecting to {endpoint} through the proxy {}:{}", proxy.host, proxy.port), error)
            .remedy("check the proxy's host, port and login, and that it allows this server")
    })
}

fn http_connect(socket: &mut Socket, proxy: &Proxy, endpoint: &Endpoint) -> io::Result<()> {
    if endpoint.host.contains(|letter: char| letter.is_control() || letter == ' ') {
        return Err(io::Error::other("the server's name is not a host name"));
    }
    let mut request = format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n");
    if let Some((user, password)) = &proxy.login {
        let credentials = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
        request += &format!("Proxy-Authorization: Basic {credentials}\r\n");
    }
    socket.write_all((request + "\r\n").as_bytes())?;

    // A byte at a time, because the server's greeting follows directly.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < limits::REPLY_BYTES {
        head.extend(take::<1>(socket)?);
    }
    // Only the code is quoted: the rest could echo the login.
    match String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|code| code.parse::<u16>().ok()) {
        Some(200..300) if head.len() < limits::REPLY_BYTES => Ok(()),
        Some(407) => Err(io::Error::other("the proxy wants another login (HTTP status 407)")),
        Some(code @ 300..) => Err(io::Error::other(format!("the proxy refused with HTTP status {code}"))),
        _ => Err(io::Error::other("the proxy does not speak HTTP")),
    }
}

/// RFC 1928, with the login of RFC 1929.
fn socks5_connect(socket: &mut Socket, proxy: &Proxy, endpoint: &Endpoint) -> io::Result<()> {
    const VERSION: u8 = 5;
    const NO_LOGIN: u8 = 0;
    const PASSWORD: u8 = 2;
    const CONNECT: u8 = 1;
    const IPV4: u8 = 1;
    const NAME: u8 = 3;
    const IPV6: u8 = 4;

    socket.write_all(if proxy.login.is_some() {
        &[VERSION, 2, NO_LOGIN, PASSWORD]
    } else {
        &[VERSION, 1, NO_LOGIN]
    })?;
    match (take(socket)?, &proxy.login) {
        ([VERSION, NO_LOGIN], _) => {}
        ([VERSION, PASSWORD], Some((user, password))) => {
            socket.write_all(&[vec![1], counted(user)?, counted(password.expose())?].concat())?;
            if !matches!(take(socket)?, [_, 0]) {
                return Err(io::Error::other("the proxy refused the login"));
            }
        }
        ([VERSION, _], _) => return Err(io::Error::other("the proxy wants another kind of login")),
        _ => return Err(io::Error::other("the proxy does not speak SOCKS5")),
    }

    let (kind, address) = match endpoint.host.parse() {
        Ok(IpAddr::V4(address)) => (IPV4, address.octets().to_vec()),
        Ok(IpAddr::V6(address)) => (IPV6, address.octets().to_vec()),
        Err(_) => (NAME, counted(&endpoint.host)?),
    };
    socket.write_all(&[&[VERSION, CONNECT, 0, kind], &address[..], &endpoint.port.to_be_bytes()].concat())?;
    let bound_address_length = match take(socket)? {
        [_, 0, _, IPV4] => 4,
        [_, 0, _, IPV6] => 16,
        [_, 0, _, _] => take::<1>(socket)?[0].into(),
        [_, 2, ..] => return Err(io::Error::other("the proxy's rules forbid the connection")),
        [_, code, ..] => return Err(io::Error::other(format!("the proxy cannot reach it (SOCKS5 reply {code})"))),
    };
    socket.read_exact(&mut vec![0; bound_address_length + size_of::<u16>()])
}

fn take<const N: usize>(socket: &mut Socket) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the proxy closed the connection"),
        _ => error,
    })?;
    Ok(bytes)
}

fn counted(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len()).map_err(|_| io::Error::other("SOCKS5 allows names of 255 bytes at most"))?;
    Ok([&[length], text.as_bytes()].concat())
}
