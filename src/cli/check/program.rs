//! The summary's lines on what an agent's processes can read, write and reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::section::{Section, list};
use crate::agent::process::os::{Confinement, Sandbox, real_path};
use crate::agent::process::{Program, WorkDir};
use crate::agent::{AgentKind, AgentSettings};
use crate::config::{holds_password, is_usual_login, looks_like_credential, usual_devices};
use crate::proxy::Network;

/// An agent that is another program.
pub struct Process<'a> {
    pub agent: &'a AgentSettings,
    pub program: &'a Program,
    pub names_callers: bool,
}

impl Process<'_> {
    pub fn describe(&self, section: &mut Section) {
        let confinement = &self.program.confinement;
        section.add("works in", self.working_folder());
        section.add("HOME", self.home());
        if confinement.sandbox == Sandbox::Off {
            section.add(
                "sandbox",
                "off, so it reads and writes everything that the server's user can",
            );
        } else {
            let hidden = hidden_paths(confinement);
            section.add("sandbox", confinement.sandbox.name());
            section.add("reads", reads(confinement, &hidden));
            section.add("writes", self.writes(&hidden));
            section.add("hidden", self.hidden());
        }
        let network = confinement.network.as_deref();
        section.add("reaches", reaches(network));
        for secret in network.iter().flat_map(|network| &network.secrets) {
            let (name, hosts) = (&secret.name, list(&secret.targets));
            section.add(
                "secret",
                format!("{name}, as a placeholder that works only at {hosts}"),
            );
        }
        section.add("variables", self.readable_credentials());
    }

    fn working_folder(&self) -> String {
        let Program {
            work_dir,
            original,
            directory,
            ..
        } = self.program;
        let is_acp = matches!(self.agent.kind, AgentKind::Acp(..));
        let context_root =
            (self.agent.context_dir.as_ref()).filter(|_| is_acp || *work_dir == WorkDir::Context);
        match (
            context_root,
            original.as_ref().map(|one| one.path.display()),
        ) {
            (Some(root), None) => format!("its context's folder in {}", root.display()),
            (Some(root), Some(original)) => format!(
                "its context's folder in {}, which starts as a copy of {original}",
                root.display()
            ),
            (None, Some(original)) => format!("a private copy of {original}"),
            (None, None) if *work_dir == WorkDir::Task => "a private, empty folder".to_owned(),
            (None, None) => real_path(directory.as_deref().unwrap_or(Path::new(".")))
                .display()
                .to_string(),
        }
    }

    fn home(&self) -> String {
        let Some(homes) = &self.agent.homes else {
            return match self.program.variables.get(OsStr::new("HOME")) {
                Some(home) => format!("{}, which all callers share", home.display()),
                None if self.program.confinement.sandbox == Sandbox::Off => "not set".to_owned(),
                None => "the temporary folder of its process".to_owned(),
            };
        };
        let owner = if self.names_callers {
            "caller"
        } else {
            "context"
        };
        let mut text = match &self.agent.context_dir {
            Some(root) => format!("one for each {owner}, kept in {}", root.display()),
            None => format!("a temporary one for each {owner}"),
        };
        if let Some(template) = &homes.template {
            text += &format!(", copied from {}", template.path.display());
        }
        if let Some((_, of_server)) = homes.linked.first() {
            text += &format!(", with links into {}", of_server.display());
        }
        text
    }

    /// Each process is given its own folders as it starts, so only the others are in the [`Confinement`].
    fn writes(&self, hidden: &BTreeSet<PathBuf>) -> String {
        let mut places = vec!["its own temporary folders".to_owned()];
        if self.agent.homes.is_some() {
            places.push("its HOME".to_owned());
        }
        if self.agent.context_dir.is_some() && !self.agent.kind.mixes_callers() {
            let serves_a_caller =
                self.names_callers && matches!(self.agent.kind, AgentKind::Workers(..));
            let folders = if serves_a_caller {
                "the folders of its caller's contexts"
            } else {
                "its context's folder"
            };
            places.push(folders.to_owned());
        }
        let devices = usual_devices();
        let writable = self.program.confinement.writable.iter();
        let shared = outermost(writable.filter(|path| !devices.contains(path)), hidden);
        places.extend(
            shared
                .iter()
                .map(|path| format!("{} (shared by all callers)", path.display())),
        );
        list(places)
    }

    /// Names only what the agent could otherwise read.
    fn hidden(&self) -> String {
        let confinement = &self.program.confinement;
        let is_worth_naming = |path: &&PathBuf| {
            // A store does not exist before the first start. Most of the logins that an ACP agent is kept from never do.
            let is_real = path.exists() || !is_usual_login(path);
            is_real && confinement.opener_of(path).is_some()
        };
        let files = confinement
            .secrets
            .iter()
            .filter(is_worth_naming)
            .map(|path| match path.to_str() {
                Some("/dev") => "disks and other devices".to_owned(),
                _ => path.display().to_string(),
            });
        let folders = match self.agent.kind.mixes_callers() {
            true => "the temporary folders of other processes",
            false => "the folders of other tasks and callers",
        };
        list([folders.to_owned()].into_iter().chain(files))
    }

    /// A model's key or a cloud's is easily inherited by mistake, and no option shows that.
    fn readable_credentials(&self) -> String {
        let names = list(self.program.variables.iter().filter_map(|(name, value)| {
            let name = name.to_string_lossy();
            (looks_like_credential(&name) || holds_password(value)).then_some(name)
        }));
        if names.is_empty() {
            return names;
        }
        format!("it can read these, which look like credentials: {names}")
    }
}

fn hidden_paths(confinement: &Confinement) -> BTreeSet<PathBuf> {
    let paths = confinement
        .secrets
        .iter()
        .chain(confinement.private_folders());
    paths.map(|path| real_path(path)).collect()
}

fn reads(confinement: &Confinement, hidden: &BTreeSet<PathBuf>) -> String {
    let paths = outermost(
        confinement.readable.iter().filter(|path| path.exists()),
        hidden,
    );
    let is_everything = paths.first().is_some_and(|path| path.parent().is_none());
    let shown = paths.iter().map(|path| match path.parent() {
        Some(_) => path.display().to_string(),
        None => "everything that the server's user can and that is not hidden".to_owned(),
    });
    list(shown.chain((!is_everything).then(|| "and what it writes".to_owned())))
}

/// The allowed paths that no other one covers. A rule covers all that is under its folder, but for what is hidden.
fn outermost<'a>(
    allowed: impl Iterator<Item = &'a PathBuf>,
    hidden: &BTreeSet<PathBuf>,
) -> Vec<PathBuf> {
    let allowed = BTreeSet::from_iter(allowed.map(|path| real_path(path)));
    let is_outermost = |path: &&PathBuf| {
        let mut above = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !hidden.contains(*folder));
        !hidden.contains(*path) && !above.any(|folder| allowed.contains(folder))
    };
    allowed.iter().filter(is_outermost).cloned().collect()
}

fn reaches(network: Option<&Network>) -> String {
    match network.filter(|network| network.is_restricted()) {
        None => "any address, private ones included".to_owned(),
        Some(network) => match list(network.rules.0.iter().filter(|rule| !rule.allows_nothing())) {
            hosts if hosts.is_empty() => "no address".to_owned(),
            hosts => format!("only {hosts}"),
        },
    }
}
