//! A tool call's arguments, as the parts of a message.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::files::GivenFile;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::json::{self, UnknownFields};
use crate::params::Params;
use crate::pb::Part;
use crate::pb::part::Content;

#[derive(Default)]
pub struct Arguments {
    /// Empty if the call only waits for a task.
    pub parts: Vec<Part>,
    pub context_id: String,
    pub task_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Given {
    message: Option<String>,
    context_id: Option<String>,
    task_id: Option<String>,
    files: Option<Vec<GivenFile>>,
    #[serde(flatten)]
    values: Map<String, Value>,
}

impl Arguments {
    /// Models fill what they do not need with empty strings.
    pub fn read(given: Value, params: &Params, reads_paths: bool) -> Result<Self> {
        let given = match given {
            Value::Null => Map::new().into(),
            Value::Object(_) => given,
            _ => return Err(invalid("they must be an object")),
        };
        let mut given: Given = serde_path_to_error::deserialize(given).map_err(invalid)?;
        // An unknown one is refused, because a misspelt `taskId` would start the work again.
        if let Some(unknown) = given.values.keys().find(|key| params.find(key).is_none()) {
            let own = params
                .declared
                .iter()
                .map(|one| format!(", `{}`", one.name));
            return Err(invalid(format_args!(
                "unknown field `{}`, expected one of `message`, `files`, `contextId`, `taskId`{}",
                excerpt(unknown),
                String::from_iter(own)
            )));
        }

        let task_id = given.task_id.unwrap_or_default();
        let has_message = given.message.is_some();
        let message = given.message.filter(|text| !text.is_empty());
        let mut parts = Vec::from_iter(message.map(Part::from));
        for (index, file) in given.files.into_iter().flatten().enumerate() {
            let part = file.into_part(reads_paths);
            parts.push(part.map_err(|problem| invalid(format_args!("files[{index}] {problem}")))?);
        }
        // A task keeps the values that it began with. The schema may require them, so a later call repeats them.
        if task_id.is_empty() && !params.is_empty() {
            given.values.retain(|name, value| {
                let takes_empty = params.find(name).is_some_and(|one| one.takes_empty_text());
                *value != "" || takes_empty
            });
            let values = given.values.into();
            let data = json::to_message("google.protobuf.Value", values, UnknownFields::Refuse)?;
            parts.push(Content::Data(data).into());
        }
        if parts.is_empty() && task_id.is_empty() {
            if !has_message {
                let problem = "give a `message` or `files`, or the `taskId` of a task to wait for";
                return Err(invalid(problem));
            }
            parts.push("".into());
        }
        Ok(Self {
            parts,
            context_id: given.context_id.unwrap_or_default(),
            task_id,
        })
    }
}

fn invalid(problem: impl ToString) -> Error {
    let problem = problem.to_string();
    ErrorKind::InvalidParams.error(format!("the arguments are wrong: {problem:.600}"))
}
