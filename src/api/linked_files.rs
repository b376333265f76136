//! Files by reference. A URL part with one of this server's download links stands for that artifact, which is read from
//! the store and kept with the new task. No other URL is ever fetched.

use std::io::{self, Read};
use std::path::PathBuf;

use bytes::Bytes;
use reqwest::Url;

use super::authenticated::Authenticated;
use super::dispatch::Dispatcher;
use super::endpoint::Endpoint;
use super::routes::download;
use crate::agent::process::os::Sandbox;
use crate::artifact_file::downloaded_id;
use crate::budget::Permit;
use crate::downloads::{self, Download};
use crate::engine::{CheckedSend, Recipient, Scope};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::part::Content;
use crate::storage::LinkedFile;
use crate::task::{Head, TaskKey};
use crate::{media_types, offload};

/// A name and a media type of usual lengths do not count as part of their file.
const FREE_LABEL_BYTES: usize = 512;

/// Where the content of a URL part is.
enum Source {
    Artifact(ArtifactLink),
    /// Only an MCP call on a server with one user can name one.
    Path(PathBuf),
}

struct ArtifactLink {
    /// Empty for the default agent.
    tenant: String,
    task: String,
    artifact: String,
    /// The value of `?part=`.
    part: Option<String>,
}

/// What a link led to. A path gives neither a name nor a media type.
#[derive(Default)]
struct Found {
    content: Vec<u8>,
    name: String,
    media_type: String,
}

/// The task that was read last. The files of one message are often of the same task.
struct SourceTask {
    key: TaskKey,
    head: std::sync::Arc<Head>,
    encoded: Bytes,
}

impl Dispatcher {
    /// Adds the content of the files that the message links to. The permit counts them until they are stored.
    pub(super) async fn read_linked_files(
        &self,
        caller: &Authenticated,
        scope: &Scope<'_>,
        send: &mut CheckedSend,
    ) -> Result<Option<Permit>> {
        let mut sources = Vec::new();
        for (index, part) in send.message.parts.iter().enumerate() {
            if let Some(Content::Url(url)) = &part.content {
                sources.extend(self.source_of(caller, url).map(|source| (index, source)));
            }
        }
        if sources.is_empty() {
            return Ok(None);
        }
        if sources.iter().any(|one| matches!(one.1, Source::Path(_))) {
            offload::blocking(|| caller.require_own_user())?;
        }
        let reader = Recipient {
            budget: self.requests.clone(),
            ..self.engine.reader(scope)
        };
        let read = async |permit: &mut _| self.read_sources(caller, &sources, permit).await;
        let (files, mut permit) = match Box::pin(reader.load(read)).await {
            Ok(loaded) => loaded,
            // A repeat must get its task though the source is gone by now, and only the store knows a repeat.
            Err(error) if send.creates_task() => {
                send.stored.refusal = Some(error.into());
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        permit.shrink_to(usize::MAX);
        for ((index, _), file) in sources.into_iter().zip(files) {
            let part = &mut send.message.parts[index];
            if part.filename.is_empty() {
                part.filename = file.name;
            }
            if part.media_type.is_empty() {
                part.media_type = file.media_type;
            }
            let (part, content) = (index as u32, file.content);
            send.stored.details.files.push(LinkedFile { part, content });
        }
        media_types::check(&send.message.parts, scope.agent.settings.input_modes())?;
        Ok(Some(permit))
    }

    /// Whether an MCP call may name files by their paths, which the server then reads with its own rights. A sandboxed
    /// agent could reach a port that asks for no credential, and so read what it must not.
    pub(super) fn reads_paths(&self) -> bool {
        let agents = self.engine.agents.with_removed();
        let mut programs = agents.iter().filter_map(|one| one.settings.kind.program());
        self.has_one_user && programs.all(|program| program.confinement.sandbox == Sandbox::Off)
    }

    fn source_of(&self, caller: &Authenticated, url: &str) -> Option<Source> {
        // A `data:` URL may be large, and is not worth parsing.
        let (scheme, _) = url.split_once(':')?;
        if scheme == "file" && !caller.binding.is_a2a() && self.reads_paths() {
            return Url::parse(url).ok()?.to_file_path().ok().map(Source::Path);
        }
        if !scheme.eq_ignore_ascii_case("http") && !scheme.eq_ignore_ascii_case("https") {
            return None;
        }
        let parsed = Url::parse(url).ok()?;
        // The parser would take an artifact's id of `..` for a step up, so the path is taken as it was written.
        let (_, rest) = url.split_once("://")?;
        let path = rest[rest.find('/')?..].split(['?', '#']).next()?;
        let public = self.publisher.public_url.as_ref();
        let below_public = public
            .filter(|public| public.origin() == parsed.origin())
            .and_then(|public| path.strip_prefix(public.path().trim_end_matches('/')));
        let path = below_public.or_else(|| caller.is_own_host(&parsed).then_some(path))?;
        let (endpoint, route) = Endpoint::split(path, |_| false);
        let (task, artifact) = download::route(&route)?;
        let part = parsed.query_pairs().find(|(name, _)| name == "part");
        Some(Source::Artifact(ArtifactLink {
            tenant: endpoint.tenant.to_owned(),
            task: task.to_owned(),
            artifact: downloaded_id(artifact, parsed.query().unwrap_or_default()).into(),
            part: part.map(|(_, index)| index.into_owned()),
        }))
    }

    async fn read_sources(
        &self,
        caller: &Authenticated,
        sources: &[(usize, Source)],
        permit: &mut Permit,
    ) -> Result<Vec<Found>> {
        let limit = self.engine.policy.max_task_bytes as usize;
        let (mut last, mut total) = (None, 0usize);
        let mut admit = |len: usize| {
            total = total.saturating_add(len);
            if total > limit {
                return Err(ErrorKind::TooLarge.error(format!(
                    "the linked files are over {limit} bytes together (--max-task-bytes); send fewer"
                )));
            }
            permit.charge(len)
        };
        let mut files = Vec::new();
        for (index, source) in sources {
            files.push(match source {
                Source::Path(path) => Found {
                    content: offload::blocking(|| read_path(path, &mut admit))?,
                    ..Found::default()
                },
                Source::Artifact(link) => {
                    let file = self.read_artifact(caller, link, &mut last).await;
                    let file = file.map_err(|error| bad_link(*index, error))?;
                    let len: usize = file.content.iter().map(Bytes::len).sum();
                    // Each link gets a copy of the name and the type, and an agent can make those long.
                    admit(
                        len + (file.name.len() + file.media_type.len())
                            .saturating_sub(FREE_LABEL_BYTES),
                    )?;
                    Found {
                        content: offload::run(len, || file.content.concat()),
                        name: file.name,
                        media_type: file.media_type,
                    }
                }
            });
            // A message may have thousands of links, and a read of the memory store never waits.
            tokio::task::yield_now().await;
        }
        Ok(files)
    }

    /// Has the rights of a download: the caller's own tasks, or in a turn its children.
    async fn read_artifact(
        &self,
        caller: &Authenticated,
        link: &ArtifactLink,
        last: &mut Option<SourceTask>,
    ) -> Result<Download> {
        let engine = &self.engine;
        let scope = Scope::new(&caller.call, engine.agents.find(&link.tenant)?)?;
        let key = scope.key("id", &link.task)?;
        // Another task gives back its room first, so that this one does not wait for it.
        let known = last.take().filter(|task| task.key == key);
        let task = last.insert(match known {
            Some(task) => task,
            None => SourceTask {
                head: engine.store.head(&key).await?.head,
                encoded: downloads::read_task(engine, &scope, &link.task).await?,
                key,
            },
        });
        let mut artifacts = task.head.artifacts.iter();
        if artifacts.any(|one| one.id == link.artifact && !one.finished) {
            let problem = "the agent is still writing that artifact; wait until its task has ended";
            return Err(ErrorKind::InvalidParams.error(problem));
        }
        let part = link.part.as_deref().map(download::part_index).transpose()?;
        let permit = engine.reader(&scope).permit();
        let cut_out = || downloads::cut_out(&task.encoded, &link.artifact, part, permit);
        self.composer
            .convert(&caller.call.caller, task.encoded.len(), cut_out)
            .await
    }
}

/// A link that leads nowhere is a fault of the request. The send's own task and method are not what is missing.
fn bad_link(index: usize, error: Error) -> Error {
    use ErrorKind::{InvalidParams, MethodNotFound, TaskNotFound};
    if !matches!(error.kind, InvalidParams | MethodNotFound | TaskNotFound) {
        return error;
    }
    let problem = format_args!("links to no file that you can use: {error}");
    Error::invalid(format!("message.parts[{index}].url"), problem)
}

fn read_path(path: &std::path::Path, admit: impl FnOnce(usize) -> Result<()>) -> Result<Vec<u8>> {
    let unreadable = |cause: io::Error| {
        let path = excerpt(&path.to_string_lossy());
        ErrorKind::InvalidParams.error(format!("cannot read {path:?}: {cause}"))
    };
    // To open a pipe would wait for its writer.
    let found = std::fs::metadata(path).map_err(unreadable)?;
    if !found.is_file() {
        return Err(unreadable(io::Error::other("it is not a regular file")));
    }
    admit(found.len() as usize)?;
    let mut content = Vec::with_capacity(found.len() as usize + 1);
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let read = file.take(found.len() + 1).read_to_end(&mut content);
    if read.map_err(unreadable)? as u64 != found.len() {
        return Err(unreadable(io::Error::other(
            "its size changed while it was read; try again when the file is complete",
        )));
    }
    Ok(content)
}
