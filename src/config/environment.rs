//! The variables that a command gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::options::{Key, OPTIONS};
use super::resolver::Resolver;
use super::secrets::{Secrets, password_in};
use super::sources::Setting;
use crate::agent::acp;
use crate::agent::process::os::{Sandbox, TEMPORARY_VARIABLES};

/// All that the strict sandbox passes on.
const BARE_VARIABLES: &[&str] = &["LANG", "LC_ALL", "LC_CTYPE", "PATH", "TZ"];
/// These say where and as whom the server runs. They are no agent's own, even if one builds on them.
const COMMON_VARIABLES: &[&str] = &["HOME", "LOGNAME", "PWD", "SHELL", "TERM", "USER"];
/// How the names of credentials usually end, and what others have in them.
const CREDENTIAL_ENDINGS: &[&str] = &[
    "AUTHORIZATION",
    "KEY",
    "_AUTH",
    "_AUTH_SOCK",
    "CREDENTIALS",
    "_PASS",
    "_PAT",
    "TOKEN",
];
const CREDENTIAL_WORDS: &[&str] = &["PASSPHRASE", "PASSWD", "PASSWORD", "SECRET"];
const HOME_VARIABLES: &[&str] = &[
    "HOME",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
];

/// What decides which of the server's variables a command inherits.
pub struct Inheritance<'a> {
    pub secrets: &'a Secrets,
    pub is_shared: bool,
    pub sandbox: Sandbox,
    /// The command writes its conversations to its home, so a sandbox gives it one of its own.
    pub is_acp: bool,
    /// Each caller gets a home, with or without a sandbox.
    pub has_homes: bool,
    /// The variables that any agent's options name.
    pub named_by_agents: &'a BTreeSet<String>,
}

impl Inheritance<'_> {
    fn passes_on(&self, name: &OsStr, value: &OsStr) -> bool {
        let is_among = |names: &[&str]| names.iter().any(|known| name == *known);
        if self.secrets.is_setting(name)
            || (self.is_shared && self.secrets.is_credential(name, value))
        {
            return false;
        }
        let is_of_acp = self.is_acp && is_among(acp::HOME_VARIABLES);
        if self.has_homes && (is_among(HOME_VARIABLES) || is_of_acp) {
            return false;
        }
        // The sandbox sets the folders that are left out here to a private one.
        match self.sandbox {
            Sandbox::Off => true,
            Sandbox::Strict => is_among(BARE_VARIABLES),
            Sandbox::Basic if is_among(HOME_VARIABLES) => {
                !self.is_acp && Path::new(value) != std::env::temp_dir()
            }
            Sandbox::Basic => !is_among(TEMPORARY_VARIABLES),
        }
    }
}

/// The variables that these settings set, pass on or expand, but for those that every program needs.
pub fn named_in<'a>(settings: impl Iterator<Item = (Key, &'a Setting)>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (key, setting) in settings {
        names.extend(setting.expanded.iter().cloned());
        let pairs = setting.items.iter().filter(|_| key == Key::Env);
        names.extend(pairs.filter_map(|item| Some(item.split('=').next()?.to_owned())));
    }
    for common in [BARE_VARIABLES, COMMON_VARIABLES, TEMPORARY_VARIABLES].concat() {
        names.remove(common);
    }
    names
}

fn named_by(resolver: &Resolver<'_>) -> BTreeSet<String> {
    named_in(OPTIONS.iter().flat_map(|spec| {
        let given = resolver.all_given(spec.key).into_iter();
        given.map(|setting| (spec.key, setting))
    }))
}

/// For an agent whose callers choose what it runs, and so can read all its variables. It keeps those that its options name.
pub fn withhold_credentials(
    resolver: &mut Resolver<'_>,
    variables: &mut BTreeMap<OsString, OsString>,
) {
    let (own, mut withheld) = (named_by(resolver), Vec::new());
    variables.retain(|name, value| {
        let name = name.to_string_lossy();
        // Without its proxy an agent reaches nothing. Behind a2ad's own, it does not get that password.
        let has_password = !name.to_ascii_uppercase().ends_with("_PROXY") && holds_password(value);
        let is_kept = own.contains(&*name) || !(has_password || looks_like_credential(&name));
        withheld.extend((!is_kept).then(|| name.into_owned()));
        is_kept
    });
    if !withheld.is_empty() {
        resolver.warn(format!(
            "a shared ACP agent does not inherit {}, which its callers could read; if it needs one, give it with --secret NAME=HOST or --env NAME",
            withheld.join(", ")
        ));
    }
}

/// Whether a variable's value has a URL with a password. The value may be a whole config in JSON, with an `@` elsewhere.
pub fn holds_password(value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    let mut words = value.split(|c: char| c.is_whitespace() || c == '"');
    words.any(|word| password_in(word).is_some())
}

/// Whether the name of a variable or an option is a usual one for a credential.
pub fn looks_like_credential(name: &str) -> bool {
    let name = format!("_{}", name.to_ascii_uppercase().replace('-', "_"));
    CREDENTIAL_ENDINGS
        .iter()
        .any(|ending| name.ends_with(ending))
        || CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// The whole environment of an agent, but for what each turn adds.
pub fn variables(
    resolver: &mut Resolver<'_>,
    inheritance: &Inheritance<'_>,
) -> BTreeMap<OsString, OsString> {
    // Python holds back what it prints to a pipe, and a cancel would lose that.
    let mut variables = BTreeMap::from([("PYTHONUNBUFFERED".into(), "1".into())]);
    let own = named_by(resolver);
    let is_anothers = |name: &str| {
        inheritance.is_shared && inheritance.named_by_agents.contains(name) && !own.contains(name)
    };
    let inherited = std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_anothers));
    variables.extend(inherited.filter(|(name, value)| inheritance.passes_on(name, value)));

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
