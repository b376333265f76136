//! Gathers options as text, each with where it was set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::options::{self, OPTIONS, Scope, Shape, Spec};

/// One line for each thing that is wrong.
pub type Faults = Vec<String>;

#[derive(Clone)]
pub struct Setting {
    pub items: Vec<String>,
    /// Such as `--drain`, `A2AD_DRAIN` or `a2ad.toml:3: drain`.
    pub origin: String,
    /// Relative paths in a file start from that file's folder.
    pub base: Option<PathBuf>,
}

pub type Layer = BTreeMap<&'static str, Setting>;

#[derive(Default)]
pub struct File {
    pub top: Layer,
    pub agents: Vec<FileAgent>,
}

pub struct FileAgent {
    pub name: String,
    pub origin: String,
    pub layer: Layer,
}

impl Setting {
    /// From a variable or the builder, where everything is one string.
    pub fn from_text(spec: &Spec, text: &str, origin: String) -> Result<Self, String> {
        let items = match spec.shape {
            Shape::Command => serde_json::from_str(text).map_err(|_| {
                format!("{origin}: write the command as a JSON array, such as [\"wc\", \"-w\"]")
            })?,
            _ => vec![text.to_owned()],
        };
        Ok(Self {
            items,
            origin,
            base: None,
        })
    }
}

pub fn environment(faults: &mut Faults) -> Layer {
    let mut layer = Layer::new();
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let Some(name) = name.to_str().filter(|name| name.starts_with("A2AD_")) else {
            continue;
        };
        match (
            OPTIONS.iter().find(|spec| spec.variable() == name),
            value.to_str(),
        ) {
            (Some(spec), Some(text)) => match Setting::from_text(spec, text, name.to_owned()) {
                Ok(setting) => drop(layer.insert(spec.name, setting)),
                Err(fault) => faults.push(fault),
            },
            (Some(_), None) => faults.push(format!("{name}: the value is not UTF-8")),
            // Only a near miss is a fault: Kubernetes sets A2AD_PORT and the like for a service named a2ad.
            (None, _) => {
                let is_near =
                    |known: &String| strsim::damerau_levenshtein(name, known) <= known.len() / 8;
                let near =
                    options::nearest(name, OPTIONS.iter().map(Spec::variable)).filter(is_near);
                faults.extend(
                    near.map(|known| format!("{name}: unknown variable; did you mean {known}?")),
                );
            }
        }
    }
    layer
}

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, and with any line ends.
pub fn read_text(path: &Path) -> Result<String, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &bytes
                .as_chunks()
                .0
                .iter()
                .map(|pair| unit(*pair))
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [_, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0, _, ..] => utf16(&bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text =
        text.ok_or_else(|| format!("{} is not Unicode text; save it as UTF-8", path.display()))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
}

pub fn file(path: &Path, faults: &mut Faults) -> File {
    let text = read_text(path)
        .map_err(|fault| faults.push(fault))
        .unwrap_or_default();
    let base = std::path::absolute(path)
        .ok()
        .and_then(|path| path.parent().map(Path::to_owned));
    let mut reader = FileReader {
        path,
        text: &text,
        base,
        faults,
    };
    let (table, errors) = DeTable::parse_recoverable(&text);
    let mut lines_with_errors = Vec::new();
    for error in errors {
        let place = reader.place(error.span().map_or(0, |span| span.start));
        // One slip gives several errors, and the first says it best.
        if !lines_with_errors.contains(&place) {
            reader.faults.push(format!("{place}: {}", error.message()));
            lines_with_errors.push(place);
        }
    }

    let mut file = File::default();
    for (key, value) in table.get_ref() {
        match (key.get_ref().as_ref(), value.get_ref()) {
            ("agents", DeValue::Table(agents)) => file
                .agents
                .extend(agents.iter().filter_map(|one| reader.agent(one))),
            ("agents", _) => {
                reader.fault(key, "write each agent as a table, such as [agents.NAME]")
            }
            ("config", _) => reader.fault(key, "one file cannot name another"),
            _ => reader.option((key, value), Scope::Server, &mut file.top),
        }
    }
    file
}

type Key<'a> = Spanned<std::borrow::Cow<'a, str>>;

struct FileReader<'a> {
    path: &'a Path,
    text: &'a str,
    base: Option<PathBuf>,
    faults: &'a mut Faults,
}

impl FileReader<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), line_at(self.text, offset))
    }

    fn origin(&self, key: &Key<'_>) -> String {
        format!(
            "{}: {}",
            self.place(key.span().start),
            key.get_ref().escape_debug()
        )
    }

    fn fault(&mut self, key: &Key<'_>, problem: &str) {
        self.faults.push(format!("{}: {problem}", self.origin(key)));
    }

    fn agent(&mut self, (name, value): (&Key<'_>, &Spanned<DeValue<'_>>)) -> Option<FileAgent> {
        let Some(table) = value.get_ref().as_table() else {
            self.fault(
                name,
                "an agent's options go in a table with its name, such as [agents.NAME]",
            );
            return None;
        };
        let mut layer = Layer::new();
        table
            .iter()
            .for_each(|entry| self.option(entry, Scope::Agent, &mut layer));
        Some(FileAgent {
            name: name.get_ref().to_string(),
            origin: self.origin(name),
            layer,
        })
    }

    /// At the top, an agent's option is the default for every agent.
    fn option(
        &mut self,
        (key, value): (&Key<'_>, &Spanned<DeValue<'_>>),
        within: Scope,
        layer: &mut Layer,
    ) {
        let Some(spec) = options::find(key.get_ref()) else {
            let names = OPTIONS
                .iter()
                .map(|spec| spec.name)
                .chain((within == Scope::Server).then_some("agents"));
            let near = options::nearest(key.get_ref(), names).unwrap_or_default();
            return self.fault(key, &format!("unknown key; the nearest is `{near}`"));
        };
        if within == Scope::Agent && spec.scope == Scope::Server {
            return self.fault(
                key,
                "this is the server's option; move it above the first [agents.NAME]",
            );
        }
        let items = match (spec.shape, value.get_ref()) {
            (Shape::List(_) | Shape::Command, DeValue::Array(items)) => {
                items.iter().map(|one| scalar(one.get_ref())).collect()
            }
            (Shape::Command, _) => None,
            (_, value) => scalar(value).map(|text| vec![text]),
        };
        match (items, spec.shape) {
            (Some(items), _) => drop(layer.insert(
                spec.name,
                Setting {
                    items,
                    origin: self.origin(key),
                    base: self.base.clone(),
                },
            )),
            (None, Shape::Command) => self.fault(
                key,
                "write the command as an array, such as [\"wc\", \"-w\"]",
            ),
            (None, _) => self.fault(key, "give one string, number or boolean"),
        }
    }
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(|n| n.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(on) => Some(on.to_string()),
        _ => None,
    }
}
