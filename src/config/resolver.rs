//! Turns the options' text into typed values.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::options::{Key, Shape};
use super::sources::{Faults, Layer, Setting};
use crate::clock;
use crate::text_file;

/// Far enough for any use, and near enough that no sum of times overflows.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MAX_COUNT: usize = 1_000_000_000;
const MAX_SIZE: u64 = 1 << 40;

/// Finds each option in the first layer that has it, or else takes its default.
///
/// A bad value is noted as a fault and replaced by a harmless one, so that one run reports every
/// fault. Settings that were read with a fault must not be used.
pub struct Resolver<'a> {
    layers: Vec<&'a Layer>,
    faults: &'a mut Faults,
    /// What is odd, but does not keep the server from starting.
    pub warnings: Vec<String>,
    /// The line that `a2ad check --full` prints for each option that has been read.
    in_force: BTreeMap<Key, String>,
}

impl<'a> Resolver<'a> {
    pub fn new(layers: Vec<&'a Layer>, faults: &'a mut Faults) -> Self {
        Self {
            layers,
            faults,
            warnings: Vec::new(),
            in_force: BTreeMap::new(),
        }
    }

    pub fn given(&self, key: Key) -> Option<&'a Setting> {
        self.layers.iter().find_map(|layer| layer.get(&key))
    }

    /// The setting of each layer that has one, the strongest first.
    pub fn all_given(&self, key: Key) -> Vec<&'a Setting> {
        let layers = self.layers.iter();
        layers.filter_map(|layer| layer.get(&key)).collect()
    }

    /// Whether the setting in force is that of `layer`.
    pub fn comes_from(&self, key: Key, layer: &Layer) -> bool {
        let both = self.given(key).zip(layer.get(&key));
        both.is_some_and(|(in_force, own)| std::ptr::eq(in_force, own))
    }

    pub fn is_given(&self, key: Key) -> bool {
        self.given(key).is_some()
    }

    pub fn fault(&mut self, key: Key, problem: impl Display) {
        self.fault_at(match self.given(key) {
            Some(setting) => format!("{}: {problem}", setting.origin),
            None => format!("--{}: {problem}", key.name()),
        });
    }

    /// For a fault that names its own place.
    pub fn fault_at(&mut self, fault: String) {
        // A flag is read once for each agent.
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Notes an error as a fault of `key`.
    pub fn or_fault<T>(&mut self, key: Key, result: Result<T, impl Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.fault(key, problem);
                None
            }
        }
    }

    /// Notes a fault if `key` is given without `needed`.
    pub fn needs(&mut self, key: Key, needed: Key) {
        if self.is_given(key) && !self.is_given(needed) {
            self.fault(key, format!("this needs --{} as well", needed.name()));
        }
    }

    /// Sets what the report shows for `key`, where that is not the text that was given.
    pub fn show(&mut self, key: Key, value: impl Into<serde_json::Value>) {
        let name = key.name();
        let origin = match self.given(key) {
            Some(setting) => setting.origin.trim_end_matches(&format!(": {name}")),
            None => "default",
        };
        self.in_force
            .insert(key, format!("{name} = {}  # {origin}\n", value.into()));
    }

    /// Shows a default that is not the usual one, and `why`.
    pub fn show_default(&mut self, key: Key, value: String, why: &str) {
        let line = format!("{} = {value:?}  # {why}\n", key.name());
        self.in_force.insert(key, line);
    }

    /// For an option that takes several `lines` of the report.
    pub fn show_lines(&mut self, key: Key, lines: String) {
        self.in_force.insert(key, lines);
    }

    /// Adds a comment under the report's line for `key`.
    pub fn comment(&mut self, key: Key, text: &str) {
        *self.in_force.entry(key).or_default() += &format!("#   {text}\n");
    }

    /// The options that have been read, in the form of the TOML file.
    pub fn report(&self) -> String {
        self.in_force.values().cloned().collect()
    }

    /// What was given, or else the default.
    pub fn items(&mut self, key: Key) -> Vec<String> {
        let spec = key.spec();
        let mut items = match self.given(key) {
            Some(setting) => setting.items.clone(),
            None if spec.default.is_empty() => Vec::new(),
            None => vec![spec.default.to_owned()],
        };
        if let Shape::List(_) = spec.shape {
            items = items
                .iter()
                .flat_map(|item| item.split(','))
                .map(|item| item.trim().to_owned())
                .collect();
        }
        match (spec.shape, &items[..]) {
            (_, []) => {}
            (Shape::List(_) | Shape::Command, _) => self.show(key, items.clone()),
            (_, [.., last]) => self.show(key, last.clone()),
        }
        items
    }

    pub fn text(&mut self, key: Key) -> Option<String> {
        self.items(key).pop()
    }

    /// The error of `parse` says how to mend a value that it cannot read.
    pub fn list<T, E: Display>(
        &mut self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let mut values = Vec::new();
        for text in self.items(key) {
            match parse(text.trim()) {
                Ok(value) => values.push(value),
                Err(mend) => {
                    let shown = if text.contains("://") {
                        without_secrets(&text)
                    } else {
                        text
                    };
                    self.fault(key, format!("cannot use {shown:?}; {mend}"));
                }
            }
        }
        values
    }

    pub fn value<T, E: Display>(
        &mut self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.list(key, parse).pop()
    }

    pub fn switch(&mut self, key: Key) -> bool {
        let parse = |text: &str| on_or_off(text).ok_or("use true or false, or on or off");
        self.value(key, parse).unwrap_or_default()
    }

    /// For a switch whose default depends on other options.
    pub fn switch_or(&mut self, key: Key, default: bool) -> bool {
        if self.is_given(key) {
            return self.switch(key);
        }
        self.show(key, default.to_string());
        default
    }

    /// One of the named values.
    pub fn choice<T: Copy>(&mut self, key: Key, choices: &[(&str, T)]) -> T {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        let parse = |text: &str| match choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
        {
            Some((_, value)) => Ok(*value),
            None => Err(format!("use {}", names.join(" or "))),
        };
        self.value(key, parse).unwrap_or(choices[0].1)
    }

    pub fn count(&mut self, key: Key, least: usize) -> usize {
        self.count_or(key, least, least)
    }

    /// For a count whose default depends on other options.
    pub fn count_or(&mut self, key: Key, least: usize, default: usize) -> usize {
        let parse = |text: &str| match text.parse() {
            Ok(count) if (least..=MAX_COUNT).contains(&count) => Ok(count),
            _ => Err(format!("use a whole number from {least} to {MAX_COUNT}")),
        };
        let count = self.value(key, parse).unwrap_or(default);
        self.show(key, count);
        count
    }

    pub fn size(&mut self, key: Key) -> u64 {
        let parse = |text: &str| match text.parse() {
            Ok(bytesize::ByteSize(bytes @ 1..=MAX_SIZE)) => Ok(bytes),
            _ => Err("use a size such as 16MiB, from 1 byte to 1TiB"),
        };
        self.value(key, parse).unwrap_or(1)
    }

    pub fn duration(&mut self, key: Key) -> Duration {
        let parse = |text: &str| {
            duration(text).ok_or("use a time with its unit, such as 500ms, 30s or 24h")
        };
        self.value(key, parse).unwrap_or_default()
    }

    pub fn optional_duration(&mut self, key: Key) -> Option<Duration> {
        let parse = |text: &str| match (text, duration(text)) {
            ("none" | "off", _) => Ok(None),
            (_, Some(time)) if !time.is_zero() => Ok(Some(time)),
            _ => Err("use a time such as 30s or 24h, or none"),
        };
        self.value(key, parse).flatten()
    }

    /// The folder of the file that sets `key`, if a file does.
    pub fn folder_of(&self, key: Key) -> Option<PathBuf> {
        self.given(key)?.base.clone()
    }

    /// A relative path in a file starts from that file's folder.
    pub fn path_in(&self, key: Key, path: &str) -> PathBuf {
        self.folder_of(key).unwrap_or_default().join(path)
    }

    /// The path and the text of the file that an option names.
    pub fn file(&mut self, key: Key) -> Option<(PathBuf, String)> {
        let name = self.text(key)?;
        let path = self.path_in(key, &name);
        let text = self.or_fault(key, text_file::read(&path))?;
        Some((path, text))
    }

    /// The text of the file that an option names, if `check` accepts it.
    pub fn checked_file<T, E: Display>(
        &mut self,
        key: Key,
        check: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<String> {
        let (path, text) = self.file(key)?;
        if let Err(problem) = check(&text) {
            self.fault(key, format!("cannot use {}: {problem}", path.display()));
            return None;
        }
        Some(text)
    }
}

pub fn on_or_off(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    clock::parse_duration(text).filter(|time| *time <= MAX_DURATION)
}

/// A URL without its credentials and its query.
pub fn without_secrets(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (credentials, rest) = match rest.rsplit_once('@') {
        None => ("", rest),
        // The `@` may be in the query, or the `?` in the password.
        Some((before, _)) if before.contains('?') => ("***", ""),
        Some((_, after)) => ("***@", after),
    };
    match rest.split_once('?') {
        Some((place, _)) => format!("{scheme}://{credentials}{place}?***"),
        None => format!("{scheme}://{credentials}{rest}"),
    }
}
