//! The connections of a program that does not use the proxy. Its keeper asks here about each, and then connects
//! the program's socket to the address that it is given, which is always on loopback.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::dns;
use super::forward::Connection;
use super::rules::{Host, Target};
use super::session::{Place, Shared, listen};

/// How long the keeper has to connect.
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// A line of JSON. The answer is a line too: the address to connect to, or nothing for a refusal.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Connect(SocketAddr),
    /// Whether a connection there is a lookup, or one that needs the proxy, though nothing listens at that address.
    /// A refusal is not logged, since the program may only be waiting for a server of its own to start.
    ConnectToClosed(SocketAddr),
    /// These two are always refused, and are asked only for the log.
    SocketFile(String),
    OtherProtocol,
}

pub async fn answer(shared: Arc<Shared>, keeper: UnixStream) -> io::Result<()> {
    let mut lines = BufReader::new(keeper).lines();
    while let Some(line) = lines.next_line().await? {
        let address = match serde_json::from_str(&line)? {
            Question::ConnectToClosed(address) if address.port() != dns::PORT => None,
            Question::Connect(address) | Question::ConnectToClosed(address) => {
                lead(&shared, address)
            }
            Question::SocketFile(path) => {
                shared.warn(format!("under --allow-net the agent may not reach the socket {path:?}; add it to --allow-write"));
                None
            }
            Question::OtherProtocol => {
                // glibc tries one just to sort a host's addresses.
                shared.inform("the agent was refused a socket for UDP or another protocol than TCP, which only --allow-net any allows");
                None
            }
        };
        let text = address
            .map(|address| address.to_string())
            .unwrap_or_default();
        lines.get_mut().write_all((text + "\n").as_bytes()).await?;
    }
    Ok(())
}

/// Where a connection to `address` is to go instead.
fn lead(shared: &Arc<Shared>, address: SocketAddr) -> Option<SocketAddr> {
    let (network, port) = (&shared.network, address.port());
    if port == dns::PORT {
        return receive(shared, dns::serve);
    }
    let targets: Vec<_> = hosts_at(shared, address.ip())
        .into_iter()
        .map(|host| Target { host, port })
        .collect();
    let with_secret = targets.iter().find(|target| network.has_secret_for(target));
    let allowed = || {
        targets
            .iter()
            .find(|target| network.rules.allow(&target.host, Some(port)))
    };
    // A name that is allowed only by its address is checked as the proxy connects.
    let unchecked = || match &targets[..] {
        [
            only @ Target {
                host: Host::Name(_),
                ..
            },
        ] if network.rules.may_look_up(&only.host, Some(port)) => Some(only),
        _ => None,
    };
    let Some(target) = with_secret.or_else(allowed).or_else(unchecked).cloned() else {
        shared.refuse_host(&targets[0].to_string());
        return None;
    };
    if address.ip().is_loopback() && with_secret.is_none() {
        return Some(address);
    }
    receive(shared, |shared, place, stream| {
        Connection::new(shared, place).relay(Box::new(stream), target)
    })
}

/// All that the program may have meant by `address`. There is at least one.
fn hosts_at(shared: &Shared, address: IpAddr) -> Vec<Host> {
    if let Some(name) = shared.stand_ins.lock().host_at(address) {
        return vec![name];
    }
    // A program finds these names without asking the proxy.
    let file = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let mut hosts = vec![Host::Address(address)];
    for line in file.lines().chain(["127.0.0.1 localhost", "::1 localhost"]) {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        if words.next().and_then(|first| first.parse().ok()) == Some(address) {
            hosts.extend(words.filter_map(Host::parse));
        }
    }
    hosts
}

/// Opens a port for one connection, and has `serve` serve that.
fn receive<F>(
    shared: &Arc<Shared>,
    serve: impl FnOnce(Arc<Shared>, Place, TcpStream) -> F + Send + 'static,
) -> Option<SocketAddr>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let (place, listener, for_task) = (shared.take_place()?, listen().ok()?, shared.clone());
    let address = listener.local_addr().ok()?;
    shared.spawn(async move {
        let (stream, _) = timeout(CONNECT_TIME, listener.accept()).await??;
        drop(listener);
        serve(for_task, place, stream).await
    });
    Some(address)
}
