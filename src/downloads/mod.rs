//! A task's artifacts as files, and links to them.

mod links;
mod range;

use bytes::Bytes;

pub use self::links::{Links, links_to};
pub use self::range::{Excerpt, read_range};
use crate::artifact_file::File;
use crate::budget::Permit;
use crate::engine::{Engine, Recipient, Scope};
use crate::error::{ErrorKind, Result, excerpt};
use crate::offload;
use crate::task::snapshot::View;

pub struct Download {
    pub name: String,
    pub media_type: String,
    /// The file's bytes, in a row.
    pub content: Vec<Bytes>,
}

impl Download {
    fn of(file: &File<'_>, content: Vec<Bytes>) -> Self {
        let mut media_type = file.media_type().into_owned();
        if file.is_text() && media_type.starts_with("text/") && !media_type.contains(';') {
            media_type.push_str("; charset=utf-8");
        }
        Self {
            name: file.name().into_owned(),
            media_type,
            content,
        }
    }
}

/// With `part`, only the part with that index.
pub async fn read(
    engine: &Engine,
    scope: &Scope<'_>,
    task_id: &str,
    artifact_id: &str,
    part: Option<usize>,
) -> Result<Download> {
    let task = read_task(engine, scope, task_id).await?;
    cut_out(&task, artifact_id, part, engine.reader(scope).permit())
}

/// The encoded `Task`, with all its content in place.
pub async fn read_task(engine: &Engine, scope: &Scope<'_>, task_id: &str) -> Result<Bytes> {
    let recipient = Recipient {
        rewrite: None,
        ..engine.reader(scope)
    };
    let key = scope.key("id", task_id)?;
    engine.read_task(&key, View::WHOLE, recipient).await
}

/// One file of an encoded `task`. `permit` counts the text that data parts are printed as.
pub fn cut_out(
    task: &Bytes,
    artifact_id: &str,
    part: Option<usize>,
    mut permit: Permit,
) -> Result<Download> {
    let file = find(task, artifact_id, part)?;
    let content = if file.parts.iter().any(|part| part.is_data()) {
        let len: usize = file.parts.iter().map(|part| part.content.len()).sum();
        // The task holds its room meanwhile, so this must not wait. Where there is no room, the text goes uncounted.
        let _ = permit.charge(len);
        vec![permit.attach(offload::run(len, || file.print())?.into())]
    } else {
        file.parts
            .iter()
            .map(|part| task.slice_ref(part.content))
            .collect()
    };
    Ok(Download::of(&file, content))
}

fn find<'a>(task: &'a [u8], artifact_id: &str, part: Option<usize>) -> Result<File<'a>> {
    File::find(task, artifact_id, part).ok_or_else(|| {
        ErrorKind::MethodNotFound.error(format!(
            "the task has no such content in an artifact {:?}; GetTask shows its artifacts",
            excerpt(artifact_id)
        ))
    })
}
