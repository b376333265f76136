//! The lines of `jsonl` mode, as pure functions.

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::lines::Line;
use crate::agent::Turn;
use crate::error::{Error, Result, excerpt};
use crate::json::{self, UnknownFields};
use crate::pb::{Artifact, Message, TaskState};
use crate::task::{Ending, Output, Reason, check};

pub fn turn_line(turn: &Turn) -> Result<Vec<u8>> {
    let message = turn.message();
    let references = turn
        .encoded_references()
        .iter()
        .map(|task| json::from_encoded("Task", task));
    let metadata = turn
        .metadata()
        .map(|metadata| json::from_message("google.protobuf.Struct", metadata));
    let mut line = json!({
        "type": "turn",
        "taskId": message.task_id,
        "contextId": message.context_id,
        "caller": turn.caller(),
        "acceptedOutputModes": turn.accepted_output_modes(),
        "extensions": turn.extensions(),
        "text": message.text(),
    });
    line["message"] = json::from_message("Message", message)?;
    line["task"] = json::from_encoded("Task", &turn.encoded_task())?;
    line["references"] = references.collect::<Result<_>>()?;
    line["metadata"] = metadata.transpose()?.unwrap_or_else(|| json!({}));
    line["memo"] = turn.memo().unwrap_or_default();
    line["attempt"] = turn.attempt().into();
    line["contextMemo"] = turn.context_memo().unwrap_or_default();
    let context_tasks = turn.context().tasks.iter();
    line["contextTasks"] = context_tasks
        .map(|task| json::from_encoded("Task", task))
        .collect::<Result<_>>()?;
    if let Some(folder) = turn.context_dir() {
        line["contextDir"] = folder.to_string_lossy().into();
    }
    if let Some(traceparent) = turn.traceparent() {
        line["traceparent"] = traceparent.into();
    }
    if let Some(tracestate) = turn.tracestate() {
        line["tracestate"] = tracestate.into();
    }
    Ok(to_line(&line))
}

pub fn cancel_line(task_id: &str, reason: Reason) -> Vec<u8> {
    to_line(&json!({"type": "cancel", "taskId": task_id, "reason": reason.name()}))
}

pub fn locked_line(task_id: &str) -> Vec<u8> {
    to_line(&json!({"type": "locked", "taskId": task_id}))
}

pub fn message_line(message: &Message) -> Vec<u8> {
    let whole = json::from_message("Message", message).unwrap_or_default();
    to_line(
        &json!({"type": "message", "taskId": message.task_id, "text": message.text(), "message": whole}),
    )
}

fn to_line(json: &Value) -> Vec<u8> {
    let mut line = json::to_vec(json);
    line.push(b'\n');
    line
}

/// A line from the agent.
pub struct AgentLine {
    pub task_id: Option<String>,
    /// The output that it stands for and then its memos, or what is wrong with it.
    pub outputs: Result<Vec<Output>, LineError>,
    /// The line itself, to quote in an error.
    pub text: Vec<u8>,
}

/// What is wrong with a line. It fails the task.
pub struct LineError {
    pub reason: Reason,
    pub cause: String,
}

impl LineError {
    pub fn protocol(cause: impl Into<String>) -> Self {
        Self {
            reason: Reason::Protocol,
            cause: cause.into(),
        }
    }

    /// The ending that quotes the start of `line`.
    pub fn ending(&self, line: &[u8]) -> Ending {
        let line = excerpt(&String::from_utf8_lossy(&line[..line.len().min(1024)]));
        Ending::fault(
            self.reason,
            format!(
                "The agent wrote a bad line: {}. The line: {line}",
                self.cause
            ),
        )
    }
}

impl From<&str> for LineError {
    fn from(cause: &str) -> Self {
        Self::protocol(cause)
    }
}

impl From<Error> for LineError {
    fn from(error: Error) -> Self {
        Self::protocol(error.message)
    }
}

pub fn parse(line: Line) -> AgentLine {
    match line {
        Line::TooLong(text) => {
            let cause = "it is longer than a whole task may be (--max-task-bytes)".to_owned();
            AgentLine {
                task_id: None,
                outputs: Err(LineError {
                    reason: Reason::Limit,
                    cause,
                }),
                text,
            }
        }
        Line::Whole(text) => {
            let json = json::parse(&text).map_err(|error| {
                LineError::protocol(format!(
                    "{error}; stdout is for JSON lines, stderr for logs"
                ))
            });
            let task_id = json
                .as_ref()
                .ok()
                .and_then(|json| Some(json.get("taskId")?.as_str()?.to_owned()));
            AgentLine {
                task_id,
                outputs: json.and_then(read_outputs),
                text,
            }
        }
    }
}

/// Unknown keys are refused, because a misspelt one would lose content in silence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Fields {
    r#type: Type,
    #[serde(rename = "taskId")]
    _task_id: Option<String>,
    #[serde(rename = "contextId")]
    _context_id: Option<String>,
    state: Option<State>,
    id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    text: Option<String>,
    #[serde(default, deserialize_with = "even_null")]
    data: Option<Value>,
    parts: Option<Vec<Value>>,
    metadata: Option<Map<String, Value>>,
    extensions: Option<Vec<String>>,
    #[serde(default, deserialize_with = "even_null")]
    memo: Option<Value>,
    #[serde(default, deserialize_with = "even_null")]
    context_memo: Option<Value>,
    last: Option<bool>,
    wait: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    Status,
    Artifact,
    Chunk,
    Reply,
    Lock,
    Unlock,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Working,
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Rejected,
    Canceled,
}

fn even_null<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(source).map(Some)
}

fn read_outputs(json: Value) -> Result<Vec<Output>, LineError> {
    if !json.is_object() {
        return Err("it is not a JSON object; stdout is for JSON lines, stderr for logs".into());
    }
    let mut fields: Fields = serde_path_to_error::deserialize(json)
        .map_err(|error| LineError::protocol(excerpt(&error.to_string())))?;
    let as_text = |memo: Value| memo.to_string().into_bytes();
    let memo = fields.memo.take().map(as_text).map(Output::Memo);
    let context_memo = fields
        .context_memo
        .take()
        .map(as_text)
        .map(Output::ContextMemo);
    let memos = memo.into_iter().chain(context_memo);
    let output = match fields.r#type {
        Type::Status => fields.status()?,
        Type::Artifact => Output::Artifact(fields.artifact()?),
        Type::Chunk => {
            let has_text = fields.text.is_some();
            let (mut artifact, last) = (fields.artifact()?, fields.last.take().unwrap_or_default());
            let only_closes = artifact.parts.is_empty() && last;
            if only_closes {
                // An update must have a part.
                artifact.parts.push("".into());
            }
            if has_text || only_closes {
                Output::JoinedChunk {
                    artifact,
                    last,
                    replaces: false,
                }
            } else {
                Output::Chunk { artifact, last }
            }
        }
        Type::Reply => Output::End(Ending::reply(
            fields
                .message()?
                .ok_or("a reply needs `text`, `data` or `parts`")?,
        )),
        Type::Lock => Output::Lock,
        Type::Unlock => Output::Unlock,
    };
    if let Some(key) = fields.left_over() {
        return Err(LineError::protocol(format!(
            "`{key}` means nothing in a line of this type"
        )));
    }
    check::output(&output)?;
    Ok(match output {
        Output::End(ending) => vec![Output::End(Ending {
            memos: memos.collect(),
            ..ending
        })],
        output => [output].into_iter().chain(memos).collect(),
    })
}

impl Fields {
    /// Reading a field takes it, so this is one that the line's type has no use for.
    fn left_over(&self) -> Option<&'static str> {
        let keys = [
            ("state", self.state.is_some()),
            ("id", self.id.is_some()),
            ("name", self.name.is_some()),
            ("description", self.description.is_some()),
            ("text", self.text.is_some()),
            ("data", self.data.is_some()),
            ("parts", self.parts.is_some()),
            ("extensions", self.extensions.is_some()),
            ("wait", self.wait == Some(true)),
            // A whole artifact is its own last chunk.
            ("last", self.last == Some(false)),
        ];
        keys.into_iter()
            .find_map(|(key, is_there)| is_there.then_some(key))
    }

    fn status(&mut self) -> Result<Output, LineError> {
        let message = self.message()?;
        let state = match (
            self.state.take().ok_or("a status needs `state`")?,
            self.wait.take().unwrap_or_default(),
        ) {
            (State::InputRequired, true) => {
                return Ok(Output::Waiting(TaskState::InputRequired, message));
            }
            (State::AuthRequired, true) => {
                return Ok(Output::Waiting(TaskState::AuthRequired, message));
            }
            (_, true) => {
                return Err(
                    "`wait` goes only with the states `input_required` and `auth_required`".into(),
                );
            }
            (State::Working, _) => return Ok(Output::Working(message)),
            (State::InputRequired, _) => TaskState::InputRequired,
            (State::AuthRequired, _) => TaskState::AuthRequired,
            (State::Completed, _) => TaskState::Completed,
            (State::Failed, _) => TaskState::Failed,
            (State::Rejected, _) => TaskState::Rejected,
            (State::Canceled, _) => TaskState::Canceled,
        };
        Ok(Output::End(Ending {
            message,
            ..Ending::chosen(state)
        }))
    }

    fn message(&mut self) -> Result<Option<Message>, LineError> {
        let mut message = self.content()?;
        if message.parts.is_empty()
            && (message.metadata.is_some() || !message.extensions.is_empty())
        {
            // A message must have a part.
            message.parts.push("".into());
        }
        Ok(Some(message).filter(|message| !message.parts.is_empty()))
    }

    fn artifact(&mut self) -> Result<Artifact, LineError> {
        let Message {
            parts,
            metadata,
            extensions,
            ..
        } = self.content()?;
        let artifact_id = self
            .id
            .take()
            .or_else(|| self.name.clone())
            .ok_or("an artifact needs `id` or `name`")?;
        let (name, description) = (
            self.name.take().unwrap_or_default(),
            self.description.take().unwrap_or_default(),
        );
        Ok(Artifact {
            artifact_id,
            name,
            description,
            parts,
            metadata,
            extensions,
        })
    }

    /// `text`, `data` and `parts`, in that order, with `metadata` and `extensions`.
    fn content(&mut self) -> Result<Message, LineError> {
        let mut message = Message::default();
        if self.data.is_some() || self.parts.is_some() || self.metadata.is_some() {
            let data = self
                .data
                .take()
                .map(|data| Value::from_iter([("data", data)]));
            let parts: Value = data
                .into_iter()
                .chain(self.parts.take().unwrap_or_default())
                .collect();
            let json =
                Value::from_iter([("parts", parts), ("metadata", self.metadata.take().into())]);
            message = json::to_message("Message", json, UnknownFields::Refuse)?;
        }
        if let Some(text) = self.text.take() {
            message.parts.insert(0, text.into());
        }
        message.extensions = self.extensions.take().unwrap_or_default();
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::super::lines::Lines;
    use super::*;

    const SAMPLES: [&str; 6] = [
        r#"{"type":"status","state":"auth_required","wait":true,"text":"é","memo":{"a":[1,null]}}"#,
        r#"{"type":"chunk","id":"a","text":"x","last":true,"taskId":"t"}"#,
        r#"{"type":"artifact","name":"a","parts":[{"raw":"AAE="},{"url":"u"},{"data":null}],"metadata":{"k":1}}"#,
        r#"{"type":"reply","data":[[[1e308]]]}"#,
        r#"{"type":"lock"}"#,
        "\r",
    ];

    fn cut(bytes: &[u8], max_bytes: usize, mut piece_len: impl FnMut() -> usize) -> Vec<Line> {
        let (mut lines, mut found, mut rest) = (Lines::new(max_bytes), Vec::new(), bytes);
        while !rest.is_empty() {
            let (piece, later) = rest.split_at(piece_len().min(rest.len()));
            let buffer = lines.buffer();
            assert!(
                buffer.len() <= max_bytes,
                "the buffer outgrew the line limit"
            );
            buffer.extend(piece);
            found.extend(std::iter::from_fn(|| lines.next()));
            rest = later;
        }
        lines.end();
        found.extend(std::iter::from_fn(|| lines.next()));
        found
    }

    #[test]
    fn any_bytes_cut_anywhere_give_valid_output_or_a_clean_failure() {
        let (mut accepted, mut refused, mut too_long) = (0, 0, 0);
        for seed in 0..1500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = Vec::new();
            for _ in 0..rng.usize(1..6) {
                bytes.extend(SAMPLES[rng.usize(..SAMPLES.len())].bytes().chain([b'\n']));
            }
            for _ in 0..rng.usize(..4) {
                let at = rng.usize(..bytes.len());
                let noise: Vec<u8> = (0..rng.usize(1..[2, 200][usize::from(seed % 5 == 0)]))
                    .map(|_| rng.u8(..))
                    .collect();
                bytes.splice(at..(at + rng.usize(..3)).min(bytes.len()), noise);
            }

            let lines = cut(&bytes, 128, || rng.usize(1..40));
            assert_eq!(
                lines,
                cut(&bytes, 128, || usize::MAX),
                "seed {seed}: the cuts changed the lines"
            );
            for line in lines.into_iter().map(parse) {
                match line.outputs {
                    Ok(outputs) => {
                        assert!(
                            outputs.iter().all(|output| check::output(output).is_ok()),
                            "seed {seed}"
                        );
                        accepted += 1;
                    }
                    Err(bad_line) => {
                        assert!(
                            check::output(&Output::End(bad_line.ending(&line.text))).is_ok(),
                            "seed {seed}"
                        );
                        *(if bad_line.reason == Reason::Limit {
                            &mut too_long
                        } else {
                            &mut refused
                        }) += 1;
                    }
                }
            }
        }
        assert!(
            accepted > 500 && refused > 500 && too_long > 50,
            "{accepted}, {refused}, {too_long}"
        );
    }
}
