//! The proxy of one process. Its port, its placeholders and its connections end with it.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::dial::Failure;
use super::dns::StandIns;
use super::forward::Connection;
use super::{Network, direct, refused};

pub const PLACEHOLDER_PREFIX: &str = "a2ad-placeholder-";
/// Of one process and its descendants.
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_OF_ALL: u64 = 4096;
/// A lookup takes one of the threads that the whole server shares.
const MAX_LOOKUPS: usize = 8;
/// How many different lines a session logs.
const MAX_WARNINGS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const LOOPBACK: &str = "localhost,127.0.0.1,::1";

/// A connection takes two descriptors, so agents get at most half of the server's.
static ALL_PLACES: LazyLock<Semaphore> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new(MAX_CONNECTIONS_OF_ALL.min(descriptors / 4) as usize)
});

/// Dropping it closes the port and every connection.
pub struct Session {
    shared: Arc<Shared>,
    address: SocketAddr,
    _open: DropGuard,
}

/// What a session's connections share.
pub struct Shared {
    pub(super) network: Arc<Network>,
    /// One for each of the network's secrets.
    pub(super) placeholders: Vec<String>,
    /// Anyone on the machine can find the port, and must not get the use of the operator's login at another proxy.
    /// Without such a login there is none, since browsers cannot take one from a variable.
    pub(super) credentials: Option<String>,
    pub(super) stand_ins: Mutex<StandIns>,
    pub(super) lookups: Semaphore,
    agent: Arc<str>,
    places: Arc<Semaphore>,
    logged: Mutex<HashSet<String>>,
    closed: CancellationToken,
}

/// The right to one connection.
pub type Place = (OwnedSemaphorePermit, SemaphorePermit<'static>);

impl Session {
    pub fn open(network: Arc<Network>, agent: Arc<str>) -> io::Result<Self> {
        let (listener, closed) = (listen()?, CancellationToken::new());
        let random = || Uuid::new_v4().simple();
        let placeholder = |_| format!("{PLACEHOLDER_PREFIX}{}", random());
        let shared = Arc::new(Shared {
            placeholders: network.secrets.iter().map(placeholder).collect(),
            credentials: network
                .upstream
                .has_password()
                .then(|| format!("a2ad:{}", random())),
            network,
            stand_ins: Mutex::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            agent,
            places: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            logged: Mutex::default(),
            closed: closed.clone(),
        });
        let address = listener.local_addr()?;
        shared.spawn(accept(shared.clone(), listener));
        Ok(Self {
            shared,
            address,
            _open: closed.drop_guard(),
        })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// What leads a process to the proxy, and its placeholders.
    pub fn variables(&self) -> Vec<(String, String)> {
        let Shared {
            network,
            placeholders,
            credentials,
            ..
        } = &*self.shared;
        let login = credentials.as_ref().map(|both| format!("{both}@"));
        let url = format!("http://{}{}", login.unwrap_or_default(), self.address);
        // Programs should reach their own servers directly. But with no keeper to catch a direct connection,
        // only these variables bring a request for a secret's host to the proxy.
        let mut hosts = network.secrets.iter().flat_map(|secret| &secret.targets);
        let needs_loopback = !network.is_restricted() && hosts.any(|one| one.host.is_loopback());
        let spared = if needs_loopback { "" } else { LOOPBACK };
        let mut variables = vec![("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned())];
        for (name, value) in [
            ("HTTP_PROXY", &*url),
            ("HTTPS_PROXY", &*url),
            ("NO_PROXY", spared),
        ] {
            variables.extend(
                [name.to_owned(), name.to_lowercase()].map(|name| (name, value.to_owned())),
            );
        }
        if network.is_restricted() {
            // There is no UDP, so glibc is to ask over TCP. The server's own lookup applies the search list.
            variables.push(("RES_OPTIONS".to_owned(), "use-vc ndots:0".to_owned()));
            variables.push(("LOCALDOMAIN".to_owned(), ".".to_owned()));
        }
        let names = network.secrets.iter().map(|secret| secret.name.clone());
        variables.extend(names.zip(placeholders.iter().cloned()));
        variables
    }

    /// Gives the socket on which a keeper asks about the connections that the process makes by itself.
    pub fn answer_keeper(&self) -> io::Result<std::os::fd::OwnedFd> {
        let (ours, its) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let ours = tokio::net::UnixStream::from_std(ours)?;
        self.shared.spawn(direct::answer(self.shared.clone(), ours));
        Ok(its.into())
    }
}

/// On a free port of loopback.
pub fn listen() -> io::Result<TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    // The connections inherit this.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(MAX_CONNECTIONS as u32)
}

async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Some(place) = shared.take_place() {
            shared.spawn(Connection::new(shared.clone(), place).serve(Box::new(stream), None));
        }
    }
}

impl Shared {
    /// Runs `work` until the session ends. A connection's failure is its two ends' business, and they see it.
    pub(super) fn spawn<T>(&self, work: impl Future<Output = T> + Send + 'static) {
        let closed = self.closed.clone();
        tokio::spawn(async move {
            closed.run_until_cancelled(work).await;
        });
    }

    pub(super) fn take_place(&self) -> Option<Place> {
        let own = self.places.clone().try_acquire_owned().ok();
        let place = own.zip(ALL_PLACES.try_acquire().ok());
        if place.is_none() {
            self.warn(format!(
                "the proxy refused a connection, because the process has {MAX_CONNECTIONS} open, or all agents together have reached the server's limit"
            ));
        }
        place
    }

    pub(super) fn refuse_host(&self, place: &str) -> Failure {
        self.refuse(format!(
            "the agent may not reach {place}; add it to --allow-net"
        ))
    }

    pub(super) fn refuse(&self, sentence: String) -> Failure {
        refused::note(&self.agent, &sentence);
        self.warn(sentence.clone());
        Failure::Refused(sentence)
    }

    pub(super) fn warn(&self, line: String) {
        if self.is_news(&line) {
            tracing::warn!(agent = %self.agent, "{line}");
        }
    }

    /// For what is usually harmless.
    pub(super) fn inform(&self, line: &str) {
        if self.is_news(line) {
            tracing::info!(agent = %self.agent, "{line}");
        }
    }

    fn is_news(&self, line: &str) -> bool {
        let mut logged = self.logged.lock();
        logged.len() < MAX_WARNINGS && logged.insert(line.to_owned())
    }
}
