//! `a2ad send --param` and `--from`: the parts that hold parameters, and those that link to an earlier task's files.

use clap::ArgMatches;

use super::connection::Connection;
use super::failure::{Failure, Result};
use super::printer;
use crate::json::{self, UnknownFields};
use crate::pb::part::Content;
use crate::pb::value::Kind;
use crate::pb::{self, Part, TaskState};

/// Each value travels as a string. Only the server knows its type, and `007` may be a name.
pub fn params_part(arguments: &ArgMatches) -> Result<Option<Part>> {
    let mut object = pb::Struct::default();
    for given in arguments.get_many::<String>("param").into_iter().flatten() {
        let pair = given.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) =
            pair.ok_or_else(|| Failure::Usage("write --param as KEY=VALUE".to_owned()))?;
        if object.fields.insert(name.into(), value.into()).is_some() {
            return Err(Failure::Usage(format!("--param {name} is given twice")));
        }
    }
    Ok((!object.fields.is_empty()).then(|| Content::Data(Kind::StructValue(object).into()).into()))
}

/// The files stay on the server, which is asked only for their links.
pub async fn linked_parts(arguments: &ArgMatches, connection: &Connection) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for source in arguments.get_many::<String>("from").into_iter().flatten() {
        parts.extend(links(source, connection).await?);
    }
    Ok(parts)
}

/// `source` is `TASK` or `TASK/ARTIFACT`.
async fn links(source: &str, connection: &Connection) -> Result<Vec<Part>> {
    let (id, wanted) = match source.split_once('/') {
        Some((id, artifact)) => (id, Some(artifact)),
        None => (source, None),
    };
    if uuid::Uuid::try_parse(id).is_err() {
        let problem = format!("cannot use --from {source:?}; give a task's id, or ID/ARTIFACT");
        return Err(Failure::Usage(problem));
    }
    let outline = connection.get_json(&format!("tasks/{id}")).await?;
    let agent = outline["agent"].as_str().unwrap_or_default();
    let files = connection.get_json(&format!("files/{agent}/{id}")).await?;
    let state = files["state"].as_str().and_then(TaskState::from_str_name);
    let state = state.unwrap_or_default();
    if wanted.is_none() && !state.is_terminal() && !state.is_interrupted() {
        let problem = format!(
            "task {id} has not ended, so it may have more files to come; wait with `a2ad watch {id}`"
        );
        return Err(Failure::Call(problem));
    }

    let artifacts = files["artifacts"].as_array().map_or(&[][..], Vec::as_slice);
    let chosen = artifacts.iter().filter(|artifact| match wanted {
        Some(wanted) => artifact["artifactId"] == wanted,
        None => artifact["isStderr"] != true,
    });
    let parts = chosen.flat_map(|artifact| artifact["parts"].as_array().into_iter().flatten());
    let parts = parts.map(|part| json::to_message("Part", part.clone(), UnknownFields::Refuse));
    let parts = parts.collect::<crate::error::Result<Vec<Part>>>();
    let parts = parts.map_err(|error| Failure::Call(format!("cannot read a link: {error}")))?;
    if parts.is_empty() {
        let ids = Vec::from_iter(artifacts.iter().map(|one| one["artifactId"].to_string()));
        return Err(Failure::Call(match wanted {
            Some(wanted) if !ids.is_empty() => {
                let ids = ids.join(", ");
                format!("task {id} has no artifact {wanted:?}; it has {ids}")
            }
            _ => format!("task {id} has no output to give"),
        }));
    }
    if state != TaskState::Completed {
        let state = state.short_name();
        printer::note(&format!(
            "warning: task {id} is {state}, so its files may be partial"
        ));
    }
    Ok(parts)
}
