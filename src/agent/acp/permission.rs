//! An agent's request to use a tool: how it is put to the client, and what an answer chooses.

use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::Failure;
use super::content;
use crate::pb::Message;

/// How much of a tool's title, and of its input, the question's text shows.
const SHOWN_CHARS: usize = 2000;

/// The value of `--approve`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Approve {
    Ask,
    Allow,
    Deny,
}

/// One `session/request_permission` that has no answer yet.
pub struct Permission {
    pub request_id: Value,
    /// All that is known of the tool call.
    tool_call: Value,
    options: Vec<Choice>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choice {
    option_id: String,
    #[serde(default)]
    name: String,
    kind: String,
}

/// What the agent is told.
pub struct Decision {
    /// `None` cancels the request, which is the only way to deny one that has no option for that.
    pub option_id: Option<String>,
    pub is_allowed: bool,
}

impl Permission {
    pub fn new(request_id: Value, tool_call: Value, options: &Value) -> Result<Self, Failure> {
        let options = Vec::deserialize(options).map_err(|error| {
            Failure::Protocol(format!(
                "a permission request has bad `options`: {:.200}",
                error.to_string()
            ))
        })?;
        Ok(Self {
            request_id,
            tool_call,
            options,
        })
    }

    /// Control characters are spelled out, so that they cannot hide a part of what is asked.
    pub fn title(&self) -> String {
        let title = self.tool_call["title"].as_str().unwrap_or("a tool");
        let mut shown = String::new();
        for character in title.chars().take(SHOWN_CHARS) {
            if character.is_control() {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown
    }

    /// `None` if the client must decide. "Always" may reach beyond this caller, so a policy never chooses it.
    pub fn decide(&self, policy: Approve) -> Option<Decision> {
        let of_kind = |kind: &str| self.options.iter().find(|option| option.kind == kind);
        let cancelled = Decision {
            option_id: None,
            is_allowed: false,
        };
        match policy {
            Approve::Ask => None,
            Approve::Allow => of_kind("allow_once").map(Choice::decision),
            Approve::Deny => Some(of_kind("reject_once").map_or(cancelled, Choice::decision)),
        }
    }

    /// `None` if the answer is unclear.
    pub fn read_answer(&self, answer: &Message) -> Option<Decision> {
        let text = answer.text();
        let text = text.trim();
        let policy = match text.to_ascii_lowercase().as_str() {
            "allow" => Approve::Allow,
            "deny" => Approve::Deny,
            _ => Approve::Ask,
        };
        let named = self.options.iter().find(|option| option.option_id == text);
        self.decide(policy).or(named.map(Choice::decision))
    }

    pub fn question(&self, is_repeated: bool) -> Message {
        let mut lines = Vec::new();
        if is_repeated {
            lines.push("That answer is none of the choices.".to_owned());
        }
        lines.push(format!("The agent asks for permission: {}", self.title()));
        let input = &self.tool_call["rawInput"];
        if !input.is_null() && *input != json!({}) {
            let input = input.to_string();
            lines.push(format!("Input: {input:.SHOWN_CHARS$}"));
            if input.chars().count() > SHOWN_CHARS {
                lines.push(
                    "The input is cut short here; this message's data has all of it.".to_owned(),
                );
            }
        }
        let words = match self.decide(Approve::Allow) {
            Some(_) => "`allow` (this once), `deny`,",
            None => "`deny`,",
        };
        lines.push(format!("Answer {words} or the id of an option:"));
        let mut options = Vec::new();
        for Choice {
            option_id,
            name,
            kind,
        } in &self.options
        {
            lines.push(format!("- `{option_id}`: {name}"));
            options.push(json!({"optionId": option_id, "name": name, "kind": kind}));
        }
        content::status(
            &lines.join("\n"),
            json!({"toolCall": self.tool_call, "options": options}),
        )
    }
}

impl Choice {
    fn decision(&self) -> Decision {
        Decision {
            option_id: Some(self.option_id.clone()),
            is_allowed: self.kind.starts_with("allow"),
        }
    }
}
