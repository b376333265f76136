//! Tells the programs of the user that the server runs as from others. Only they may have it read a file by its path.

use std::net::SocketAddr;

use http::header::{CONNECTION, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Version};

use crate::error::{ErrorKind, Result};

/// A proxy adds these, and then the program at the other end speaks for someone else.
fn is_sign_of_a_proxy(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-")
}

/// Whether a browser has sent the request for a web page. [`refuse_proxy`] has kept out what other programs relay.
pub fn is_from_page(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
}

/// A server for one user has no sandbox and shows every task, so a proxy must not open it to others unnoticed.
pub fn refuse_proxy(head: &Parts) -> Result<()> {
    // Unless it is told otherwise, nginx adds no header of its own, and is known only by this.
    let is_like_nginx = head.version == Version::HTTP_10
        && head
            .headers
            .get(CONNECTION)
            .is_some_and(|value| value == "close");
    if !(is_like_nginx || head.headers.keys().any(is_sign_of_a_proxy)) {
        return Ok(());
    }
    let cause = ErrorKind::Forbidden.error(
        "this call came through a proxy, and the server has no authentication; start it with --tokens or --jwks, \
         with --allow-anonymous to serve anyone, or with --public-url if the proxy lets in only you",
    );
    tracing::warn!(%cause, "refused a proxy");
    Err(cause)
}

/// Every user of the machine can connect to loopback. `client` is `None` if the request was relayed. This blocks.
pub fn require(client: Option<SocketAddr>, server: SocketAddr) -> Result<()> {
    if client.is_some_and(|client| is_own_socket(client, server)) {
        return Ok(());
    }
    Err(ErrorKind::InvalidParams.error(
        "the server reads a `path` only for its own user, and not for a proxy or a web page; give `text`, `base64` or `url`",
    ))
}

/// Only Linux tells who owns a TCP socket.
#[cfg(not(target_os = "linux"))]
fn is_own_socket(_client: SocketAddr, _server: SocketAddr) -> bool {
    true
}

#[cfg(target_os = "linux")]
fn is_own_socket(client: SocketAddr, server: SocketAddr) -> bool {
    use std::io::{BufRead, BufReader};

    let user = rustix::process::geteuid().as_raw().to_string();
    let ends = [client, server].map(|end| Some((end.ip().to_canonical(), end.port())));
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::File::open);
    let tables = tables.into_iter().flatten().map(BufReader::new);
    let mut rows = tables.flat_map(|table| table.lines().map_while(std::io::Result::ok));
    rows.any(|row| match Vec::from_iter(row.split_whitespace())[..] {
        // A socket that its program has closed has no inode, and may show root as its owner.
        [_, near, far, _, _, _, _, owner, _, inode, ..] => {
            owner == user && inode != "0" && [near, far].map(address_in_table) == ends
        }
        _ => false,
    })
}

/// Reads `0100007F:1F90`. The kernel prints each four bytes of an address as a number in the machine's byte order.
#[cfg(target_os = "linux")]
fn address_in_table(text: &str) -> Option<(std::net::IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        let word = u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => std::net::IpAddr::from(short),
        Err(_) => std::net::IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
