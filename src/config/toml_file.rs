//! Reads the file that `--config` names.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::expand;
use super::options::{self, Key, Level, OPTIONS, Shape};
use super::params::Declaration;
use super::sources::{ConfigFile, Faults, FileAgent, Layer, Setting};
use crate::text_file;

/// Gives what could be read, and adds the rest to `faults`.
pub fn read(path: &Path, faults: &mut Faults) -> ConfigFile {
    let text = match text_file::read(path) {
        Ok(text) => text,
        Err(error) => {
            faults.push(error.to_string());
            return ConfigFile::default();
        }
    };
    let base = std::path::absolute(path)
        .ok()
        .and_then(|path| path.parent().map(Path::to_owned));
    let mut reader = FileReader {
        path,
        line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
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

    let is_empty = table.get_ref().is_empty() && lines_with_errors.is_empty();
    let mut file = ConfigFile {
        empty: is_empty.then(|| path.to_owned()),
        ..ConfigFile::default()
    };
    for (key, value) in table.get_ref() {
        match (key.get_ref().as_ref(), value.get_ref()) {
            ("agents", DeValue::Table(agents)) => file
                .agents
                .extend(agents.iter().filter_map(|one| reader.agent(one))),
            ("agents", _) => {
                reader.fault(key, "write each agent as a table, such as [agents.NAME]")
            }
            ("config", _) => reader.fault(key, "one file cannot name another"),
            _ => reader.option((key, value), Level::Server, &mut file.top),
        }
    }
    file
}

type TomlKey<'a> = Spanned<std::borrow::Cow<'a, str>>;

/// Knows where the file's lines end, so that each setting and fault can name its line.
struct FileReader<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
    base: Option<PathBuf>,
    faults: &'a mut Faults,
}

impl FileReader<'_> {
    fn place(&self, offset: usize) -> String {
        let line = 1 + self.line_ends.partition_point(|end| *end < offset);
        format!("{}:{line}", self.path.display())
    }

    fn origin(&self, key: &TomlKey<'_>) -> String {
        format!(
            "{}: {}",
            self.place(key.span().start),
            key.get_ref().escape_debug()
        )
    }

    fn fault(&mut self, key: &TomlKey<'_>, problem: &str) {
        self.faults.push(format!("{}: {problem}", self.origin(key)));
    }

    fn agent(&mut self, (name, value): (&TomlKey<'_>, &Spanned<DeValue<'_>>)) -> Option<FileAgent> {
        let Some(table) = value.get_ref().as_table() else {
            self.fault(
                name,
                "an agent's options go in a table with its name, such as [agents.NAME]",
            );
            return None;
        };
        let mut layer = Layer::new();
        for entry in table {
            self.option(entry, Level::Agent, &mut layer);
        }
        Some(FileAgent {
            name: name.get_ref().to_string(),
            origin: self.origin(name),
            layer,
        })
    }

    /// A table `[params.KEY]`.
    fn param(
        &mut self,
        (name, value): (&TomlKey<'_>, &Spanned<DeValue<'_>>),
    ) -> Option<Declaration> {
        let Some(table) = value.get_ref().as_table() else {
            let problem = "a parameter is a table, such as [agents.NAME.params.KEY]";
            self.fault(name, problem);
            return None;
        };
        let mut param = Declaration {
            name: name.get_ref().to_string(),
            origin: self.origin(name),
            ..Declaration::default()
        };
        let mut examples = Vec::new();
        for (key, value) in table {
            let value = value.get_ref();
            match (key.get_ref().as_ref(), value, scalar(value)) {
                ("type", _, Some(text)) => param.kind = Some(text),
                ("description", _, Some(text)) => param.description = text,
                ("minimum", _, Some(text)) => param.minimum = Some(text),
                ("default", _, Some(text)) => {
                    examples.push(value);
                    param.default = Some(text);
                }
                ("choices", DeValue::Array(items), _)
                    if let Some(texts) =
                        items.iter().map(|one| scalar(one.get_ref())).collect() =>
                {
                    examples.extend(items.iter().map(Spanned::get_ref));
                    param.choices = Some(texts);
                }
                ("choices", ..) => self.fault(key, "write an array, such as [\"png\", \"jpg\"]"),
                ("type" | "description" | "default" | "minimum", ..) => {
                    self.fault(key, "give one string, number or boolean")
                }
                _ => self.fault(
                    key,
                    "unknown key; a parameter has `type`, `default`, `choices`, `minimum` and `description`, and the agent's own options go above its table",
                ),
            }
        }
        param
            .kind
            .get_or_insert_with(|| type_of(&examples).to_owned());
        Some(param)
    }

    /// At the top, an agent's option is the default for every agent.
    fn option(
        &mut self,
        (key, value): (&TomlKey<'_>, &Spanned<DeValue<'_>>),
        within: Level,
        layer: &mut Layer,
    ) {
        let name = match key.get_ref().as_ref() {
            "params" => Key::Param.name(),
            name => name,
        };
        let Some(spec) = options::find(name) else {
            let names = OPTIONS
                .iter()
                .map(|spec| spec.name)
                .chain((within == Level::Server).then_some("agents"));
            let hint = options::hint(options::misspelt(key.get_ref(), names));
            return self.fault(key, &format!("unknown key{hint}"));
        };
        if within == Level::Agent && spec.level == Level::Server {
            return self.fault(
                key,
                "this is the server's option; move it above the first [agents.NAME]",
            );
        }
        if spec.key == Key::Param && layer.contains_key(&Key::Param) {
            return self.fault(key, "give either `param` or `params`, not both");
        }
        if spec.key == Key::Param
            && let Some(tables) = value.get_ref().as_table()
        {
            let params = tables.iter().filter_map(|entry| self.param(entry));
            let setting = Setting {
                items: params.map(|param| param.to_item()).collect(),
                origin: self.origin(key),
                base: None,
                expanded: Vec::new(),
            };
            layer.insert(Key::Param, setting);
            return;
        }
        let items: Option<Vec<String>> = match (spec.shape, value.get_ref()) {
            (Shape::List(_) | Shape::Pairs(_) | Shape::Command, DeValue::Array(items)) => {
                items.iter().map(|one| scalar(one.get_ref())).collect()
            }
            (Shape::Pairs(_), DeValue::Table(pairs)) => pairs
                .iter()
                .map(|(name, value)| {
                    Some(format!("{}={}", name.get_ref(), scalar(value.get_ref())?))
                })
                .collect(),
            (Shape::Command, _) => None,
            (_, value) => scalar(value).map(|text| vec![text]),
        };
        match (items, spec.shape) {
            (Some(mut items), _) => {
                let mut names = Vec::new();
                for item in items.iter_mut().filter(|_| spec.is_expanded()) {
                    let look_up = |name: &str| {
                        names.push(name.to_owned());
                        std::env::var(name).ok()
                    };
                    match expand(spec.key, item, look_up) {
                        Ok(expanded) => *item = expanded,
                        Err(error) => return self.fault(key, &error.to_string()),
                    }
                }
                let (origin, base) = (self.origin(key), self.base.clone());
                layer.insert(
                    spec.key,
                    Setting {
                        items,
                        origin,
                        base,
                        expanded: names,
                    },
                );
            }
            (None, Shape::Command) => self.fault(
                key,
                "write the command as an array, such as [\"wc\", \"-w\"]",
            ),
            (None, Shape::Pairs(_)) => {
                self.fault(key, "write a table of strings, such as { KEY = \"value\" }")
            }
            (None, _) => self.fault(key, "give one string, number or boolean"),
        }
    }
}

/// The type of a parameter that names none, by its default and its choices.
fn type_of(examples: &[&DeValue<'_>]) -> &'static str {
    let all_are = |types: &[&str]| {
        !examples.is_empty() && examples.iter().all(|one| types.contains(&one.type_str()))
    };
    if all_are(&["integer"]) {
        "integer"
    } else if all_are(&["integer", "float"]) {
        "number"
    } else if all_are(&["boolean"]) {
        "boolean"
    } else {
        "string"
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
