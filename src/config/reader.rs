//! Turns settings into typed values. It notes each fault and goes on, so that one run reports them all.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::options::{self, OPTIONS, Shape};
use super::sources::{Faults, Layer, Setting, read_text};

/// Far enough for any use, and near enough that no sum of times overflows.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MOST: usize = 1_000_000_000;

pub struct Reader<'a> {
    /// The first that has an option wins.
    layers: Vec<&'a Layer>,
    faults: &'a mut Faults,
    /// What `a2ad check` prints.
    in_force: BTreeMap<&'static str, String>,
}

impl<'a> Reader<'a> {
    pub fn new(layers: Vec<&'a Layer>, faults: &'a mut Faults) -> Self {
        Self {
            layers,
            faults,
            in_force: BTreeMap::new(),
        }
    }

    pub fn given(&self, name: &str) -> Option<&'a Setting> {
        self.layers.iter().find_map(|layer| layer.get(name))
    }

    pub fn fault(&mut self, name: &str, problem: impl std::fmt::Display) {
        let origin = self
            .given(name)
            .map_or_else(|| format!("--{name}"), |setting| setting.origin.clone());
        self.fault_at(format!("{origin}: {problem}"));
    }

    pub fn fault_at(&mut self, fault: String) {
        // A flag is read once for each agent.
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    /// Notes the value in force, if it is not the text that was given.
    pub fn show(&mut self, name: &'static str, value: impl Into<serde_json::Value>) {
        let origin = self.given(name).map_or("default", |setting| {
            setting.origin.trim_end_matches(&format!(": {name}"))
        });
        self.in_force
            .insert(name, format!("{name} = {}  # {origin}\n", value.into()));
    }

    pub fn report(&self) -> String {
        OPTIONS
            .iter()
            .filter_map(|spec| self.in_force.get(spec.name))
            .cloned()
            .collect()
    }

    /// What was given, or else the default.
    pub fn items(&mut self, name: &'static str) -> Vec<String> {
        let spec = options::find(name).expect("the option is in the table");
        let default = || {
            Some(spec.default.to_owned())
                .filter(|text| !text.is_empty())
                .into_iter()
                .collect()
        };
        let mut items: Vec<String> = self
            .given(name)
            .map_or_else(default, |setting| setting.items.clone());
        if let Shape::List(_) = spec.shape {
            items = items
                .iter()
                .flat_map(|item| item.split(','))
                .map(|item| item.trim().to_owned())
                .collect();
        }
        match (spec.shape, &items[..]) {
            (_, []) => {}
            (Shape::List(_) | Shape::Command, _) => self.show(name, items.clone()),
            (_, [.., last]) => self.show(name, last.clone()),
        }
        items
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.items(name).pop()
    }

    /// `parse` says how to mend a value that it cannot read.
    pub fn list<T, E: std::fmt::Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let items = self.items(name).into_iter();
        let read = |text: String| {
            let shown = if text.contains("://") {
                super::without_secrets(&text)
            } else {
                text.clone()
            };
            parse(text.trim())
                .map_err(|mend| self.fault(name, format!("cannot use {shown:?}; {mend}")))
                .ok()
        };
        items.filter_map(read).collect()
    }

    pub fn value<T, E: std::fmt::Display>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.list(name, parse).pop()
    }

    pub fn switch(&mut self, name: &'static str) -> bool {
        let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err("use true or false"),
        };
        self.value(name, parse).unwrap_or_default()
    }

    pub fn choice(&mut self, name: &'static str, choices: [&'static str; 2]) -> &'static str {
        let pick = |text: &str| {
            choices
                .into_iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
        };
        self.value(name, |text| {
            pick(text).ok_or_else(|| format!("use {}", choices.join(" or ")))
        })
        .unwrap_or(choices[0])
    }

    pub fn count(&mut self, name: &'static str, least: usize) -> usize {
        self.count_or(name, least, least)
    }

    pub fn count_or(&mut self, name: &'static str, least: usize, default: usize) -> usize {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|count| (least..=MOST).contains(count))
        };
        let count = self.value(name, |text| {
            parse(text).ok_or_else(|| format!("use a whole number from {least} to {MOST}"))
        });
        self.show(name, count.unwrap_or(default));
        count.unwrap_or(default)
    }

    pub fn size(&mut self, name: &'static str) -> u64 {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .map(|bytesize::ByteSize(bytes)| bytes)
                .filter(|bytes| (1..=1 << 40).contains(bytes))
        };
        self.value(name, |text| {
            parse(text).ok_or("use a size such as 16MiB, from 1 byte to 1TiB")
        })
        .unwrap_or(1)
    }

    pub fn duration(&mut self, name: &'static str) -> Duration {
        self.value(name, |text| {
            duration(text).ok_or("use a time with its unit, such as 500ms, 30s or 24h")
        })
        .unwrap_or_default()
    }

    pub fn optional_duration(&mut self, name: &'static str) -> Option<Duration> {
        let parse = |text: &str| match text {
            "none" | "off" => Ok(None),
            _ => duration(text)
                .filter(|time| !time.is_zero())
                .map(Some)
                .ok_or("use a time such as 30s or 24h, or none"),
        };
        self.value(name, parse).flatten()
    }

    pub fn path(&mut self, name: &'static str) -> Option<PathBuf> {
        self.text(name).map(|text| self.resolve(name, &text))
    }

    pub fn resolve(&self, name: &str, path: &str) -> PathBuf {
        self.given(name)
            .and_then(|setting| setting.base.clone())
            .unwrap_or_default()
            .join(path)
    }

    /// The path and the text of the file that an option names.
    pub fn file(&mut self, name: &'static str) -> Option<(PathBuf, String)> {
        let path = self.path(name)?;
        read_text(&path)
            .map(|text| (path, text))
            .map_err(|problem| self.fault(name, problem))
            .ok()
    }

    pub fn parsed_file<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let (path, text) = self.file(name)?;
        parse(&text)
            .map_err(|problem| {
                self.fault(name, format!("cannot use {}: {problem}", path.display()))
            })
            .ok()
    }

    /// Notes a fault if `name` is given without `needed`.
    pub fn needs(&mut self, name: &str, needed: &str) {
        if self.given(name).is_some() && self.given(needed).is_none() {
            self.fault(name, format!("this needs --{needed} as well"));
        }
    }
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| *time <= LONGEST)
}
