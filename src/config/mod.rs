//! From flags, variables and files to a checked [`Plan`].

mod agents;
mod builder;
mod cards;
pub mod options;
mod reader;
mod security;
pub mod sources;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;

use reqwest::Url;

pub use self::agents::Custom;
pub use self::builder::{Builder, StartError};
use self::reader::Reader;
use self::sources::{Faults, Layer};
use crate::api::card::Publisher;
use crate::engine::Policy;
use crate::push::Guard;
use crate::server::{ConnectionLimits, Plan};
use crate::store::{Limits, Location};
use crate::{api, clock};

pub struct Config {
    pub plan: Plan,
    pub json_logs: bool,
    /// The settings in force, in the form of the TOML file and without secrets.
    pub report: String,
}

/// An earlier layer beats a later one, and all beat the file. `faults` holds those found so far.
pub fn load(layers: &[Layer], custom: Vec<Custom>, mut faults: Faults) -> Result<Config, Faults> {
    let file = read_file(layers, &mut faults);
    let mut reader = Reader::new(layers.iter().chain([&file.top]).collect(), &mut faults);

    let listen = reader
        .value("listen", socket_address)
        .unwrap_or_else(|| ([127, 0, 0, 1], 0).into());
    let max_tasks = reader.count("max-tasks", 1);
    let limits = Limits {
        max_tasks,
        max_tasks_per_caller: reader.count_or("max-tasks-per-caller", 1, max_tasks.div_ceil(2)),
        max_task_bytes: reader.size("max-task-bytes"),
        max_unfinished_bytes: reader.size("max-unfinished-bytes"),
        retain_bytes: reader.size("retain-bytes"),
    };
    let connections = ConnectionLimits {
        max_connections: reader.count("max-connections", 1),
        max_streams: reader.count("max-streams", 1),
        silence_timeout: reader.duration("silence-timeout"),
    };
    let policy = Policy {
        strict_version: reader.switch("strict-version"),
        retain: clock::micros(reader.duration("retain")),
        max_task_bytes: limits.max_task_bytes,
        max_streams: connections.max_streams,
        drain: reader.duration("drain"),
        push_guard: Guard(reader.list("push-allow", str::parse)),
    };
    let store = store(&mut reader);
    let json_logs = reader.choice("log-format", ["text", "json"]) == "json";
    let (auth, tls) = (security::auth(&mut reader), security::tls(&mut reader));
    let public_url = reader.value("public-url", |text| public_url(text, tls.is_some()));
    let signer = security::signer(&mut reader, listen);
    let max_request_bytes = reader.size("max-request-bytes") as usize;
    let max_buffered_bytes = reader.size("max-buffered-bytes") as usize;
    let is_authenticated = ["tokens", "jwks", "tls-client-ca"]
        .iter()
        .any(|name| reader.given(name).is_some());
    let allows_anonymous = reader.switch("allow-anonymous");
    let is_exposed =
        !(is_authenticated || allows_anonymous || listen.ip().to_canonical().is_loopback());
    let mut report = reader.report();

    let host = agents::Host {
        layers,
        file: &file,
        limits,
        auth: &auth,
        is_authenticated,
        exposed_on: is_exposed.then_some(listen),
    };
    let agents = host.agents(custom, &mut faults, &mut report);
    if !faults.is_empty() {
        return Err(faults);
    }
    let publisher = Publisher {
        public_url,
        tls: tls.is_some(),
        names_tenants: agents.len() > 1,
        signer,
    };
    let api = api::Options {
        auth,
        publisher,
        max_request_bytes,
        max_buffered_bytes,
    };
    Ok(Config {
        plan: Plan {
            listen,
            tls,
            connections,
            store,
            limits,
            policy,
            api,
            agents,
        },
        json_logs,
        report,
    })
}

/// Where the server that these layers describe listens.
pub fn listen_address(layers: &[Layer], mut faults: Faults) -> Result<SocketAddr, Faults> {
    let file = read_file(layers, &mut faults);
    let address = Reader::new(layers.iter().chain([&file.top]).collect(), &mut faults)
        .value("listen", socket_address);
    address.ok_or(faults)
}

fn read_file(layers: &[Layer], faults: &mut Faults) -> sources::File {
    let path = layers
        .iter()
        .find_map(|layer| layer.get("config")?.items.last());
    path.map(|path| sources::file(Path::new(path), faults))
        .unwrap_or_default()
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("use HOST:PORT, such as 127.0.0.1:50051, or 0.0.0.0:50051 for every interface")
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
fn store(reader: &mut Reader<'_>) -> Location {
    let text = reader.text("store").unwrap_or_default();
    match text.split_once(':') {
        None if text == "memory" => Location::Memory,
        Some(("sqlite", path)) if !path.is_empty() => {
            let path = reader.resolve("store", path.strip_prefix("//").unwrap_or(path));
            if path
                .parent()
                .is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir())
            {
                reader.fault(
                    "store",
                    format!("the folder of {} does not exist; create it", path.display()),
                );
            }
            Location::Sqlite(path)
        }
        Some(("postgres" | "postgresql", _)) => {
            reader.show("store", without_secrets(&text));
            if let Err(problem) = crate::store::check_postgres_url(&text) {
                reader.fault("store", problem);
            }
            Location::Postgres(text)
        }
        _ => {
            reader.fault(
                "store",
                "use memory, sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE",
            );
            Location::Memory
        }
    }
}

/// A URL without its credentials and its query.
fn without_secrets(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (credentials, rest) =
        rest.rsplit_once('@')
            .map_or(("", rest), |(before, rest)| match before.contains('?') {
                // The `@` may be in the query, or the `?` in the password.
                true => ("***", ""),
                false => ("***@", rest),
            });
    let (place, query) = rest
        .split_once('?')
        .map_or((rest, ""), |(place, _)| (place, "?***"));
    format!("{scheme}://{credentials}{place}{query}")
}
