//! The options of the server itself, as opposed to those of its agents.

use std::net::{SocketAddr, ToSocketAddrs};

use reqwest::Url;

use super::options::Key;
use super::resolver::{Resolver, without_secrets};
use super::{memory, security};
use crate::api::ApiSettings;
use crate::clock::{self, Micros, SECOND};
use crate::engine::Policy;
use crate::server::{ConnectionLimits, Settings};
use crate::store::{Limits, Location};
use crate::webhooks::Guard;

/// Everything but the agents.
pub fn server_settings(resolver: &mut Resolver<'_>, default_port: u16) -> Settings {
    let listen = listen(resolver, default_port).unwrap_or(([127, 0, 0, 1], 0).into());
    let max_tasks = resolver.count(Key::MaxTasks, 1);
    let memory = memory::bounds(resolver, memory::container_limit());
    let limits = Limits {
        max_tasks,
        max_tasks_per_caller: resolver.count_or(Key::MaxTasksPerCaller, 1, max_tasks.div_ceil(2)),
        max_task_bytes: memory.max_task_bytes,
        max_unfinished_bytes: memory.max_unfinished_bytes,
        retain_bytes: memory.retain_bytes,
        lease: lease(resolver),
    };
    let connections = ConnectionLimits {
        max_connections: memory.max_connections,
        max_streams: resolver.count(Key::MaxStreams, 1),
        write_timeout: write_timeout(resolver),
        silence_timeout: resolver.duration(Key::SilenceTimeout),
        idle_timeout: resolver.duration(Key::IdleTimeout),
    };
    let policy = Policy {
        retain: clock::micros(resolver.duration(Key::Retain)),
        max_task_bytes: limits.max_task_bytes,
        max_sending_bytes: memory.max_sending_bytes as usize,
        max_input_bytes: memory.max_input_bytes as usize,
        max_streams: connections.max_streams,
        drain: resolver.duration(Key::Drain),

        lists_need_context: false,
    };
    let api = ApiSettings {
        console: resolver.switch(Key::Console),
        mcp: resolver.switch(Key::Mcp),
        strict_version: resolver.switch(Key::StrictVersion),
        cors_origins: resolver.list(Key::CorsOrigin, security::origin),
        max_request_bytes: memory.max_request_bytes as usize,
        inline_bytes: resolver
            .is_given(Key::InlineBytes)
            .then(|| resolver.size(Key::InlineBytes) as usize),
        write_timeout: connections.write_timeout,
        max_buffered_bytes: memory.max_buffered_bytes as usize,
        has_one_user: false,
    };
    let store = store(resolver);
    let auth = security::auth(resolver);
    let tls = security::tls(resolver);
    Settings {
        public_url: resolver.value(Key::PublicUrl, |text| public_url(text, tls.is_some())),
        card_key: security::card_key(resolver, listen),
        push_allow: Guard(resolver.list(Key::PushAllow, str::parse)),
        operators: security::operators(resolver),
        agents: Vec::new(),
        warnings: Vec::new(),
        listen,
        tls,
        auth,
        connections,
        api,
        store,
        limits,
        policy,
    }
}

fn lease(resolver: &mut Resolver<'_>) -> Micros {
    let lease = clock::micros(resolver.duration(Key::Lease));
    if lease < SECOND {
        resolver.fault(
            Key::Lease,
            "use 1s or more, so that a slow write does not cost a turn its lease",
        );
    }
    lease
}

fn write_timeout(resolver: &mut Resolver<'_>) -> std::time::Duration {
    let timeout = resolver.optional_duration(Key::WriteTimeout);
    timeout.unwrap_or(std::time::Duration::MAX)
}

pub fn listen(resolver: &mut Resolver<'_>, default_port: u16) -> Option<SocketAddr> {
    let address = resolver.value(Key::Listen, |text| {
        let found = match text.parse::<std::net::IpAddr>() {
            Ok(host) => (host, default_port).to_socket_addrs().map(Vec::from_iter),
            Err(_) => text.to_socket_addrs().map(Vec::from_iter),
        };
        // A name with both kinds of address gets its IPv4 one.
        let first = found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
        first.ok_or("use HOST:PORT, such as 127.0.0.1:50051, or 0.0.0.0:50051 for every interface")
    })?;
    if resolver
        .text(Key::Listen)
        .is_some_and(|text| text.parse::<std::net::IpAddr>().is_ok())
    {
        resolver.show(Key::Listen, address.to_string());
    }
    Some(address)
}

fn public_url(text: &str, tls: bool) -> Result<Url, &'static str> {
    let scheme = if text.contains("://") {
        ""
    } else if tls {
        "https://"
    } else {
        "http://"
    };
    let is_usable = |url: &Url| {
        let is_plain = url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none();
        is_plain
            && matches!(url.scheme(), "http" | "https")
            && !matches!(url.host_str(), Some("0.0.0.0" | "[::]"))
    };
    let url = Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(is_usable);
    url.ok_or("use the URL that clients reach the server at, such as https://agent.example.com")
}

/// The value may hold a password, so it is never quoted.
fn store(resolver: &mut Resolver<'_>) -> Location {
    let text = resolver.text(Key::Store).unwrap_or_default();
    match text.split_once(':') {
        None if text == "memory" => Location::Memory,
        Some(("sqlite", path)) if !path.is_empty() => {
            let path = resolver.path_in(Key::Store, path.strip_prefix("//").unwrap_or(path));
            if let Some(folder) = path.parent()
                && !folder.as_os_str().is_empty()
                && !folder.is_dir()
            {
                resolver.fault(
                    Key::Store,
                    format!("the folder of {} does not exist; create it", path.display()),
                );
            }
            Location::Sqlite(std::path::absolute(&path).unwrap_or(path))
        }
        Some(("postgres" | "postgresql", _)) => {
            resolver.show(Key::Store, without_secrets(&text));
            resolver.or_fault(Key::Store, crate::store::check_postgres_url(&text));
            Location::Postgres(text)
        }
        _ => {
            resolver.fault(
                Key::Store,
                "use memory, sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE",
            );
            Location::Memory
        }
    }
}
