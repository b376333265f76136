//! The lines that a `jsonl` agent writes, as pure functions.

use serde::de::value::MapDeserializer;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lines::Line;
use crate::error::{Error, Result, excerpt};
use crate::json::{self, UnknownFields};
use crate::offload;
use crate::pb::{Artifact, Message, TaskState};
use crate::task::{Ending, Output, Reason, check};

const QUOTED_BYTES: usize = 1024;

/// A line from the agent.
pub struct AgentLine {
    pub task_id: Option<String>,
    /// The output that it stands for and then its memos, or what is wrong with it.
    pub outputs: Result<Vec<Output>, LineError>,
    /// The line or its start, to quote in an error.
    pub text: Vec<u8>,
    /// How long the whole line was.
    pub len: usize,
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
        let line = excerpt(&String::from_utf8_lossy(
            &line[..line.len().min(QUOTED_BYTES)],
        ));
        // The line may be a stray print of a secret, or a worker's about another caller's task.
        Ending::fault(self.reason, "The agent wrote a bad line.")
            .with_details(&format!("The fault: {}. The line: {line}", self.cause))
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
                len: text.len(),
                text,
            }
        }
        Line::Whole(mut text) => offload::run(text.len(), || {
            let (mut task_id, len) = (None, text.len());
            let outputs = read_line(&text, &mut task_id);
            if task_id.is_some() || outputs.is_ok() {
                text.truncate(QUOTED_BYTES);
                text.shrink_to(QUOTED_BYTES);
            }
            AgentLine {
                task_id,
                outputs,
                text,
                len,
            }
        }),
    }
}

/// Sets `task_id` as soon as it is known, because even a bad line belongs to a task.
fn read_line(text: &[u8], task_id: &mut Option<String>) -> Result<Vec<Output>, LineError> {
    let not_json = |error: Error| {
        LineError::protocol(format!(
            "{error}; stdout is for JSON lines, stderr for logs"
        ))
    };
    json::check_size(text).map_err(not_json)?;
    let text = json::mend(text);
    let Some(members) = json::members(&text).map_err(not_json)? else {
        return Err("it is not a JSON object; stdout is for JSON lines, stderr for logs".into());
    };
    *task_id = members
        .get("taskId")
        .and_then(|id| json::parse_as(id.get().as_bytes()).ok());

    let members = MapDeserializer::<_, serde_json::Error>::new(members.into_iter());
    let fields = serde_path_to_error::deserialize(members);
    read_outputs(fields.map_err(|error| LineError::protocol(json::without_place(&error)))?)
}

/// Unknown keys are refused, because a misspelt one would lose content in silence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Fields<'a> {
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
    // These five may be large, so they go from text straight to messages.
    #[serde(borrow, default, deserialize_with = "even_null")]
    data: Option<&'a RawValue>,
    parts: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_null")]
    memo: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_null")]
    context_memo: Option<&'a RawValue>,
    extensions: Option<Vec<String>>,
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

fn even_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

fn read_outputs(mut fields: Fields<'_>) -> Result<Vec<Output>, LineError> {
    // A memo stays text, so that its numbers come back as they were. A CR in it can only be a space.
    let as_text = |memo: &RawValue| memo.get().replace('\r', " ").into_bytes();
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

impl Fields<'_> {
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
                    "`wait` goes only with the state `auth_required` or `input_required`".into(),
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
            message: message.map(Box::new),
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
        let mut encoded = Vec::new();
        for (opening, member, closing) in [
            (r#"{"parts":[{"data":"#, self.data.take(), "}]}"),
            (r#"{"parts":"#, self.parts.take(), "}"),
            (r#"{"metadata":"#, self.metadata.take(), "}"),
        ] {
            if let Some(member) = member {
                let text = [opening, member.get(), closing].concat();
                json::read_into(
                    "Message",
                    text.as_bytes(),
                    UnknownFields::Refuse,
                    &mut encoded,
                )?;
            }
        }
        let mut message: Message = json::decode("Message", &encoded)?;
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
        let (mut lines, mut found, mut rest) = (
            Lines::new(max_bytes, crate::budget::Permit::unlimited()),
            Vec::new(),
            bytes,
        );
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
    fn a_long_line_is_cut_out_exactly_wherever_the_reads_end() {
        let long = "x".repeat(300_000);
        let stream = format!("a\n{long}\nb\n\u{feff} {long}y\r\n{long}z\nc\n{long}");
        let expected = [
            "a",
            &long,
            "b",
            &format!("{long}y"),
            &format!("{long}z"),
            "c",
            &long,
        ];
        let expected = expected.map(|line| Line::Whole(line.into()));
        for piece_len in [4096, 300_002, 300_003, usize::MAX] {
            let lines = cut(stream.as_bytes(), 1 << 20, || piece_len);
            assert!(lines == expected, "in pieces of {piece_len}");
        }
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
