//! `--param` and `[agents.NAME.params.KEY]`: an agent's parameters, and their places in its command.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::options::{self, Key};
use super::resolver::Resolver;
use super::{programs, scripts};
use crate::agent::AgentKind;
use crate::params::template::{self, PARAM_START, Piece};
use crate::params::{Param, Params, Type};

/// The arguments that every MCP tool has.
const RESERVED: [&str; 4] = ["message", "contextId", "taskId", "files"];
/// The longest name that the models' APIs take in a schema.
const MAX_NAME_BYTES: usize = 64;

/// A parameter as it was written. A table of the file becomes an item of the option in this form, as JSON.
#[derive(Default, Deserialize, Serialize)]
pub struct Declaration {
    pub name: String,
    /// Such as `a2ad.toml:3: width`.
    pub origin: String,
    pub kind: Option<String>,
    pub default: Option<String>,
    pub choices: Option<Vec<String>>,
    pub minimum: Option<String>,
    pub description: String,
}

impl Declaration {
    pub fn to_item(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings")
    }

    /// `item` is from [`to_item`](Self::to_item), or `KEY[:TYPE][=DEFAULT]`.
    fn from_item(item: &str, origin: &str) -> Self {
        if let Ok(declaration) = serde_json::from_str(item) {
            return declaration;
        }
        let (start, default) = split(item, '=');
        let (name, kind) = split(start, ':');
        Self {
            name: name.to_owned(),
            origin: format!("{origin}: {}", name.escape_debug()),
            kind,
            default,
            ..Self::default()
        }
    }

    fn check(&self) -> Result<Param, String> {
        check_name(&self.name)?;
        let kind = self.kind.as_deref().unwrap_or("string");
        let is_named = |one: &Type| one.name().eq_ignore_ascii_case(kind.trim());
        let unknown =
            || format!("cannot use the type {kind:?}; use string, integer, number or boolean");
        let kind = Type::ALL.into_iter().find(is_named).ok_or_else(unknown)?;
        let parse = |what: &str, text: &String| {
            let wrong = || format!("{what} {text:?} must be {}", kind.expectation());
            kind.parse(text).ok_or_else(wrong)
        };
        let default = self.default.as_ref();
        let default = default.map(|text| parse("the default", text)).transpose()?;
        let choices = self.choices.iter().flatten();
        let choices = choices.map(|text| parse("the choice", text));
        let choices = choices.collect::<Result<Vec<Value>, _>>()?;
        if self.choices.is_some() && choices.is_empty() {
            return Err("there are no choices; name some, or leave `choices` out".to_owned());
        }
        if let Some(default) = &default
            && !(choices.is_empty() || choices.contains(default))
        {
            return Err(format!("the default {default} is none of the choices"));
        }
        if self.minimum.is_some() && !matches!(kind, Type::Integer | Type::Number) {
            return Err("only an integer or a number has a `minimum`; set `type`".to_owned());
        }
        let minimum = self.minimum.as_ref();
        let minimum = minimum.map(|text| parse("the minimum", text)).transpose()?;
        let param = Param {
            minimum,
            name: self.name.clone(),
            kind,
            default,
            choices,
            description: self.description.clone(),
        };
        let mut listed = param.default.iter().chain(&param.choices);
        if let Some(value) = listed.find(|value| param.is_too_small(value)) {
            return Err(format!("{value} is below the minimum"));
        }
        Ok(param)
    }
}

fn split(text: &str, separator: char) -> (&str, Option<String>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after.to_owned())),
        None => (text, None),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() > MAX_NAME_BYTES
        || !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !name.chars().all(is_plain)
    {
        return Err(format!(
            "a parameter's name is up to {MAX_NAME_BYTES} letters, digits, `_` and `-`, and begins with a letter or `_`"
        ));
    }
    if RESERVED.contains(&name) {
        return Err(format!(
            "every MCP tool has an argument `{name}` already; give the parameter another name"
        ));
    }
    Ok(())
}

/// The parameters of all layers. Where two layers have the same name, the stronger one's counts.
pub fn read(resolver: &mut Resolver<'_>, kind: &AgentKind) -> Params {
    let (mut params, mut names, mut report) = (Params::default(), Vec::new(), String::new());
    for setting in resolver.all_given(Key::Param) {
        let of_stronger_layers = names.len();
        for item in &setting.items {
            let declaration = Declaration::from_item(item, &setting.origin);
            let Declaration { name, origin, .. } = &declaration;
            let checked = match names.iter().position(|known| known == name) {
                Some(index) if index < of_stronger_layers => continue,
                Some(_) => Err("two parameters have this name; rename or remove one".to_owned()),
                None => declaration.check(),
            };
            names.push(name.clone());
            match checked {
                Ok(param) => {
                    let place = origin.trim_end_matches(&format!(": {name}"));
                    report += &format!("params.{name} = {}  # {place}\n", as_toml(&param));
                    params.declared.push(param);
                }
                Err(problem) => resolver.fault_at(format!("{origin}: {problem}")),
            }
        }
    }
    resolver.show_lines(Key::Param, report);
    if kind.program().is_some() {
        let command = resolver.given(Key::Command).map(|given| &given.items[..]);
        let command = command.unwrap_or_default();
        check_command(resolver, command, kind, &params, &names);
        if command.iter().any(|word| word.contains(PARAM_START)) {
            params.arguments = command[1..].to_vec();
        }
    }
    params
}

fn as_toml(param: &Param) -> String {
    let mut fields = vec![format!("type = \"{}\"", param.kind.name())];
    fields.extend(param.default.iter().map(|one| format!("default = {one}")));
    fields.extend(param.minimum.iter().map(|one| format!("minimum = {one}")));
    if !param.choices.is_empty() {
        fields.push(format!("choices = {}", Value::from(param.choices.clone())));
    }
    if !param.description.is_empty() {
        fields.push(format!(
            "description = {}",
            Value::from(&*param.description)
        ));
    }
    format!("{{ {} }}", fields.join(", "))
}

/// `names` has those of the parameters with a fault too, so that one fault does not cause another.
fn check_command(
    resolver: &mut Resolver<'_>,
    command: &[String],
    kind: &AgentKind,
    params: &Params,
    names: &[String],
) {
    let (scripts, programs) = (scripts::find(command), programs::find(command));
    for (index, word) in command.iter().enumerate() {
        let is_torn = |piece| matches!(piece, Piece::Text(text) if text.starts_with("{a2a.param"));
        if template::pieces(word).any(is_torn) {
            let problem = format!("write a parameter's placeholder as {PARAM_START}KEY}}");
            resolver.fault(Key::Command, problem);
        }
        for name in template::params_in(word) {
            let placeholder = format!("{PARAM_START}{name}}}");
            let is_free = params.find(name).is_some_and(Param::is_free_string);
            let before = word.split(&placeholder).next().unwrap_or_default();
            let script = scripts.iter().find(|script| script.index == index);
            let problem = if !names.iter().any(|known| known == name) {
                let mend = match options::misspelt(name, names) {
                    Some(near) => format!("the nearest is `{near}`"),
                    None => format!("add --param {name}, or [agents.NAME.params.{name}]"),
                };
                format!("names no declared parameter; {mend}")
            } else if kind.has_workers() {
                "cannot be filled in, because this process serves many tasks; it gets the values with each turn".to_owned()
            } else if index == 0 {
                "cannot be the program; use a parameter only in the arguments".to_owned()
            } else if is_free && let Some(script) = script {
                format!(
                    "can be any string, so a caller could put code into this script; give it `choices` or another type, or pass it as an argument, as in: {}",
                    script.example.replace("{}", &placeholder)
                )
            } else if is_free && programs.contains(&index) {
                "can be any string, so a caller could choose the program; give it `choices`"
                    .to_owned()
            } else if is_free && names_an_option(before) {
                format!(
                    "can be any string, so a caller could choose the option; give it `choices`, or make it an option's value, as in --name={placeholder} or, in two arguments, -n {placeholder}"
                )
            } else {
                continue;
            };
            resolver.fault(Key::Command, format!("{placeholder} {problem}"));
        }
    }
    if matches!(kind, AgentKind::Text(_)) {
        let placed = Vec::from_iter(command.iter().flat_map(|word| template::params_in(word)));
        for Param { name, .. } in &params.declared {
            if !placed.contains(&name.as_str()) {
                resolver.warn(format!(
                    "the parameter `{name}` does not reach {}; put {PARAM_START}{name}}} in its arguments",
                    command.first().map_or("", String::as_str)
                ));
            }
        }
    }
}

/// Whether what follows `start` in an argument may still be read as options. After `-l` it is, if `-l` takes no value,
/// and nothing here can tell whether it does.
fn names_an_option(start: &str) -> bool {
    let is_short = !start.starts_with("--");
    start.starts_with('-')
        && !start.contains(['=', ':'])
        && !(is_short && start.contains(['/', ',']))
}
