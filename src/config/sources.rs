//! Options as text, each with where it was set.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::options::{self, Key, OPTIONS, Shape, Spec};

pub const DEFAULT_PORT: u16 = 50051;

/// One line for each thing that is wrong.
pub type Faults = Vec<String>;

/// One option, as it was given.
#[derive(Clone)]
pub struct Setting {
    /// Its values. Only a list or a command has several.
    pub items: Vec<String>,
    /// Such as `--drain`, `A2AD_DRAIN` or `a2ad.toml:3: drain`.
    pub origin: String,
    /// Relative paths in a file start from that file's folder.
    pub base: Option<PathBuf>,
    /// The variables that it named as `${NAME}`.
    pub expanded: Vec<String>,
}

/// The options from one source: the flags, the variables, or one table of the file.
pub type Layer = BTreeMap<Key, Setting>;

/// The TOML file.
#[derive(Default)]
pub struct ConfigFile {
    /// The keys above the first table.
    pub top: Layer,
    pub agents: Vec<FileAgent>,
    /// Set to the file's path if it has no key at all.
    pub empty: Option<PathBuf>,
}

/// A table `[agents.NAME]`.
pub struct FileAgent {
    pub name: String,
    pub origin: String,
    pub layer: Layer,
}

/// Sets an option from a variable or the builder, where every value is one string.
pub fn set_from_text(
    layer: &mut Layer,
    spec: &Spec,
    text: &str,
    origin: String,
    faults: &mut Faults,
) {
    let items = match spec.shape {
        Shape::Command => serde_json::from_str(text).ok(),
        Shape::Pairs(_) => {
            let earlier = layer.get(&spec.key).map(|setting| setting.items.clone());
            let added = serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]);
            Some([earlier.unwrap_or_default(), added].concat())
        }
        _ => Some(vec![text.to_owned()]),
    };
    if let Some(items) = items {
        layer.insert(
            spec.key,
            Setting {
                items,
                origin,
                base: None,
                expanded: Vec::new(),
            },
        );
    } else {
        faults.push(format!(
            "{origin}: write the command as a JSON array, such as [\"wc\", \"-w\"]"
        ));
    }
}

/// The port for an address that names none. Cloud Run and its like give it in `PORT`.
pub fn default_port() -> u16 {
    let given = std::env::var("PORT")
        .ok()
        .and_then(|port| port.trim().parse().ok());
    given.unwrap_or(DEFAULT_PORT)
}

/// The `A2AD_*` variables that are not empty.
pub fn environment(faults: &mut Faults) -> Layer {
    let mut layer = Layer::new();
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let Some(name) = name.to_str().filter(|name| name.starts_with("A2AD_")) else {
            continue;
        };
        let Some(spec) = OPTIONS.iter().find(|spec| spec.variable() == name) else {
            // Only a near miss is a fault: Kubernetes sets A2AD_PORT and the like for a service named a2ad.
            if let Some(known) = options::nearest(name, OPTIONS.iter().map(Spec::variable))
                && strsim::damerau_levenshtein(name, &known) <= known.len() / 8
            {
                faults.push(format!("{name}: unknown variable; did you mean {known}?"));
            }
            continue;
        };
        match value.to_str() {
            Some(text) => set_from_text(&mut layer, spec, text, name.to_owned(), faults),
            None => faults.push(format!("{name}: the value is not UTF-8")),
        }
    }
    layer
}
