//! What a command gets to see: `--env`, `--sandbox` and `--memory-limit`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::Key;
use super::resolver::Resolver;
use crate::agent::process::os::{self, Confinement};
use crate::store::Location;

/// What programs need to load and run. Landlock itself keeps other processes' memory, environment and files in /proc shut.
const SYSTEM_PATHS: &[&str] = &[
    "/bin",
    "/etc",
    // This is often a link to a file in /run.
    "/etc/resolv.conf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
];
const DEVICES: &[&str] = &[
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
];
/// What belongs to a program at `PREFIX/bin/NAME`, such as the Python of a virtual environment.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "pyvenv.cfg"];
const BARE_VARIABLES: &[&str] = &["LANG", "LC_ALL", "LC_CTYPE", "PATH", "TZ"];
const POSTGRES_VARIABLES: &[&str] = &["PGPASSFILE", "PGPASSWORD", "PGSSLKEY"];

/// What the server has and its agents must not get.
pub struct Secrets {
    /// Each path, and what it is.
    files: Vec<(PathBuf, String)>,
    uses_postgres: bool,
}

impl Secrets {
    pub fn read(resolver: &Resolver<'_>, store: &Location) -> Self {
        let mut files = vec![(std::env::temp_dir(), "the other tasks' folders".to_owned())];
        for key in [Key::Tokens, Key::TlsKey, Key::CardKey] {
            if let Some(name) = resolver.given(key).and_then(|given| given.items.last()) {
                let what = format!("the file of --{}", key.name());
                files.push((resolver.path_in(key, name), what));
            }
        }
        let store_files = match store {
            Location::Memory => Vec::new(),
            Location::Sqlite(path) => vec![path.clone()],
            Location::Postgres(url) => password_files(resolver, url),
        };
        for path in store_files {
            files.push((path, "the store or its password".to_owned()));
        }
        Self {
            files,
            uses_postgres: matches!(store, Location::Postgres(_)),
        }
    }

    fn has_variable(&self, name: &OsString) -> bool {
        name.as_encoded_bytes().starts_with(b"A2AD_")
            || (self.uses_postgres && POSTGRES_VARIABLES.iter().any(|secret| name == secret))
    }
}

/// Where the password for PostgreSQL can be read.
fn password_files(resolver: &Resolver<'_>, url: &str) -> Vec<PathBuf> {
    let in_home = || Some(std::env::home_dir()?.join(".pgpass"));
    let passfile = std::env::var_os("PGPASSFILE").map_or_else(in_home, |path| Some(path.into()));
    let mut files = Vec::from_iter(passfile.filter(|path| path.exists()));
    let (_, place) = url.split_once("://").unwrap_or_default();
    let (user, _) = place.rsplit_once('@').unwrap_or_default();
    if let Some(store) = resolver.given(Key::Store)
        && (user.contains(':') || place.contains("password="))
    {
        if store.origin == "--store" {
            files.push("/proc/self/cmdline".into());
        } else if store.base.is_some() {
            let config = resolver.given(Key::Config);
            files.extend(config.and_then(|given| Some(given.items.last()?.into())));
        }
    }
    files
}

/// The whole environment of an agent, but for what each turn adds.
pub fn variables(resolver: &mut Resolver<'_>, secrets: &Secrets) -> BTreeMap<OsString, OsString> {
    let is_bare = resolver.switch(Key::Sandbox);
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
    variables.retain(|name, _| {
        !secrets.has_variable(name) && (!is_bare || BARE_VARIABLES.iter().any(|bare| name == bare))
    });

    // Unlike other options, this adds up: the layers overrule each other name by name.
    let mut shown = Vec::new();
    for setting in resolver.all_given(Key::Env).into_iter().rev() {
        for item in &setting.items {
            let (name, value) = match item.split_once('=') {
                Some((name, value)) => (name, Some(value.into())),
                None => (item.as_str(), std::env::var_os(item)),
            };
            // A value may be a secret, so none is ever quoted.
            if name.is_empty() || name.contains(char::is_whitespace) || item.contains('\0') {
                let rule = "write KEY=VALUE, with no space in the key and no NUL";
                resolver.fault_at(format!("{}: {rule}", setting.origin));
            } else if let Some(value) = value {
                variables.insert(name.into(), value);
                shown.push(format!("{name}=***"));
            } else {
                resolver.warn(format!(
                    "{}: a key with no value is passed on from the server, which does not have it",
                    setting.origin
                ));
            }
        }
    }
    if !shown.is_empty() {
        resolver.show(Key::Env, shown);
    }
    variables
}

/// `own_files` are the program, its interpreter, and the files that its arguments name.
pub fn confinement(
    resolver: &mut Resolver<'_>,
    secrets: &Secrets,
    own_files: Vec<PathBuf>,
) -> Confinement {
    let mut confinement = Confinement {
        is_sandboxed: resolver.switch(Key::Sandbox),
        ..Confinement::default()
    };
    if resolver.is_given(Key::MemoryLimit) {
        confinement.memory_limit = Some(resolver.size(Key::MemoryLimit));
        resolver.or_fault(Key::MemoryLimit, os::check_memory_limit());
    }
    resolver.needs(Key::AllowRead, Key::Sandbox);
    resolver.needs(Key::AllowWrite, Key::Sandbox);
    confinement.readable = allowed_paths(resolver, Key::AllowRead);
    confinement.writable = allowed_paths(resolver, Key::AllowWrite);
    if !confinement.is_sandboxed {
        return confinement;
    }

    resolver.or_fault(Key::Sandbox, os::check_sandbox());
    let system = SYSTEM_PATHS.iter().map(PathBuf::from);
    let own = own_files.into_iter().flat_map(with_its_libraries);
    confinement.readable.extend(system.chain(own));
    confinement
        .writable
        .extend(DEVICES.iter().map(PathBuf::from));
    for (path, what) in &secrets.files {
        refuse_if_reachable(resolver, &confinement, path, what);
    }
    confinement
}

/// Notes a fault if a sandboxed agent could read `secret`.
pub fn refuse_if_reachable(
    resolver: &mut Resolver<'_>,
    confinement: &Confinement,
    secret: &Path,
    what: &str,
) {
    // A secret that comes through a pipe, such as /dev/fd/63, has been read and is gone.
    let Some(real) = real_path(secret) else {
        return;
    };
    let mut allowed = confinement.readable.iter().chain(&confinement.writable);
    let holds_it = |path: &&PathBuf| path.canonicalize().is_ok_and(|path| real.starts_with(path));
    let Some(folder) = allowed.find(holds_it) else {
        return;
    };
    let problem = if real.starts_with("/proc") {
        "the agent could read the store's password in the server's command line; give it in A2AD_STORE".to_owned()
    } else {
        let (secret, folder) = (secret.display(), folder.display());
        format!(
            "the agent could read {what}, {secret}, because it may read {folder}; move the one out of the other"
        )
    };
    resolver.fault(Key::Sandbox, problem);
}

/// With links resolved, as far as the path exists yet.
fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path.ancestors().find(|part| part.exists())?;
    let rest = path.strip_prefix(existing).ok()?;
    Some(existing.canonicalize().ok()?.join(rest))
}

fn allowed_paths(resolver: &mut Resolver<'_>, key: Key) -> Vec<PathBuf> {
    let base = resolver.folder_of(key).unwrap_or_default();
    resolver.list(key, |text| match base.join(text).canonicalize() {
        Ok(path) if !text.is_empty() => Ok(path),
        _ => Err("name a file or a folder that exists"),
    })
}

fn with_its_libraries(file: PathBuf) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for place in [file.canonicalize().unwrap_or_default(), file] {
        if let Some(bin) = place.parent().filter(|folder| folder.ends_with("bin")) {
            paths.extend(BESIDE_BIN.iter().map(|name| bin.with_file_name(name)));
        }
        paths.push(place);
    }
    paths.retain(|path| path.exists());
    paths
}
