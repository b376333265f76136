//! What the server has and its agents must not get.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::options::Key;
use super::resolver::Resolver;
use crate::api::auth::{AuthSettings, Tokens};
use crate::store::{self, Location};

const POSTGRES_VARIABLES: &[&str] = &["PGPASSFILE", "PGPASSWORD", "PGSSLKEY"];

/// The server's secrets, as files and as values.
pub struct Secrets {
    /// The files that hold credentials or tasks, each with what it is.
    pub files: Vec<(PathBuf, String)>,
    /// The config file and the log, which hold other agents' variables and other callers' stderr.
    pub records: Vec<PathBuf>,
    /// Any process can read the server's command line.
    pub has_password_in_arguments: bool,
    pub has_header_in_arguments: bool,
    /// PostgreSQL lets the server in with no password or key, and so any process of its user.
    pub has_open_store: bool,
    /// The variables of each `--secret` and `--remote-header`.
    pub key_variables: BTreeSet<String>,
    uses_postgres: bool,
    /// As the store's URL spells it.
    password: Option<String>,
    tokens: Option<Tokens>,
}

impl Secrets {
    pub fn read(resolver: &Resolver<'_>, store: &Location, auth: &AuthSettings) -> Self {
        let path_of = |key| Some(resolver.path_in(key, resolver.given(key)?.items.last()?));
        let mut files = Vec::new();
        for key in [Key::Tokens, Key::TlsKey, Key::CardKey] {
            files.extend(path_of(key).map(|path| (path, format!("the file of --{}", key.name()))));
        }
        let (mut store_files, password) = match store {
            Location::Memory => (Vec::new(), None),
            Location::Sqlite(path) => (vec![path.clone()], None),
            Location::Postgres(url) => (store::postgres_secret_files(url), password_in(url)),
        };
        let has_open_store = matches!(store, Location::Postgres(_))
            && password.is_none()
            && std::env::var_os("PGPASSWORD").is_none()
            && !store_files.iter().any(|file| file.exists());
        let with_password = resolver.given(Key::Store).filter(|_| password.is_some());
        if with_password.is_some_and(|store| store.base.is_some()) {
            store_files.extend(path_of(Key::Config));
        }
        for path in store_files {
            files.push((path, "the store or its password".to_owned()));
        }

        let outputs = ["/proc/self/fd/1", "/proc/self/fd/2"].map(std::fs::canonicalize);
        let records = outputs.into_iter().flatten().chain(path_of(Key::Config));
        Self {
            files,
            has_open_store,
            records: records.filter(|path| path.is_file()).collect(),
            has_password_in_arguments: with_password.is_some_and(|store| store.origin == "--store"),
            has_header_in_arguments: (resolver.given(Key::RemoteHeader))
                .is_some_and(|header| header.origin == "--remote-header"),
            key_variables: BTreeSet::new(),
            uses_postgres: matches!(store, Location::Postgres(_)),
            password,
            tokens: auth.tokens.as_ref().map(|file| file.tokens.clone()),
        }
    }

    /// All the files. The paths are absolute, because an agent may start in another folder than the server.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = self.files.iter().map(|(path, _)| path);
        files
            .chain(&self.records)
            .flat_map(std::path::absolute)
            .collect()
    }

    /// Whether the variable is one of the server's own settings, which no agent inherits.
    pub fn is_setting(&self, name: &OsStr) -> bool {
        name.as_encoded_bytes().starts_with(b"A2AD_")
            || name
                .to_str()
                .is_some_and(|name| self.key_variables.contains(name))
            || (self.uses_postgres && POSTGRES_VARIABLES.iter().any(|secret| name == *secret))
    }

    /// Whether the variable holds one of the server's credentials, as `DATABASE_URL` may.
    pub fn is_credential(&self, name: &OsStr, value: &OsStr) -> bool {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let has_password = |password: &String| {
            value == **password
                || value == percent_decode_str(password).decode_utf8_lossy()
                || password_in(&value).as_ref() == Some(password)
        };
        // Such as `Bearer TOKEN`, or a list.
        let mut words = value
            .split([' ', '\n', ',', ';', ':', '"', '\''])
            .chain([&*value]);
        (name.starts_with("OTEL_EXPORTER_") && name.ends_with("_HEADERS"))
            || self.password.as_ref().is_some_and(has_password)
            || (self.tokens.as_ref())
                .is_some_and(|tokens| words.any(|word| tokens.caller(word).is_some()))
    }
}

pub fn password_in(url: &str) -> Option<String> {
    let (_, place) = url.split_once("://")?;
    let in_query = || place.split_once("password=")?.1.split('&').next();
    let before_host = || Some(place.rsplit_once('@')?.0.split_once(':')?.1);
    let password = in_query().or_else(before_host)?;
    (!password.is_empty()).then(|| password.to_owned())
}
