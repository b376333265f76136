//! `--inline-bytes`: the URL parts that stand in for large artifacts.

use crate::artifact_file::{File, PartView, download_url, repeated};
use crate::engine::Rewrite;
use crate::pb::Part;
use crate::pb::part::Content;
use crate::wire::{self, tag};

/// A part that is no larger than this gains nothing from a link of its own.
const SMALL_PART_BYTES: usize = 1 << 10;

/// Replaces the content of large artifacts by URL parts.
pub struct Links {
    /// The agent's URL, as its client reaches it.
    pub agent_url: String,
    /// An artifact with more content than this is large.
    pub inline_bytes: usize,
}

impl Rewrite for Links {
    fn in_task(&self, task: &[u8], keeps: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let task_id = wire::field(task, tag::TASK_ID)?;
        wire::replace(task, tag::TASK_ARTIFACTS, |artifact| {
            let id = wire::field(artifact, tag::ARTIFACT_ID).filter(|id| !keeps(id))?;
            self.in_artifact(task_id, id, artifact)
        })
    }

    fn in_page(&self, page: &[u8]) -> Option<Vec<u8>> {
        wire::replace(page, tag::PAGE_TASKS, |task| self.in_task(task, &|_| false))
    }

    /// Only a whole artifact gets a link. Chunks travel as they are.
    fn in_update(&self, response: &[u8]) -> Option<Vec<u8>> {
        wire::replace(response, tag::RESPONSE_ARTIFACT_UPDATE, |update| {
            wire::field(update, tag::UPDATE_LAST_CHUNK)?;
            if wire::field(update, tag::UPDATE_APPEND).is_some() {
                return None;
            }
            let task_id = wire::field(update, tag::UPDATE_TASK_ID)?;
            wire::replace(update, tag::UPDATE_BODY, |artifact| {
                self.in_artifact(task_id, wire::field(artifact, tag::ARTIFACT_ID)?, artifact)
            })
        })
    }
}

fn artifact_url(agent_url: &str, task_id: &[u8], id: &[u8], part: Option<usize>) -> String {
    let task_url = format!(
        "{}/tasks/{}",
        agent_url.trim_end_matches('/'),
        String::from_utf8_lossy(task_id),
    );
    download_url(&task_url, &String::from_utf8_lossy(id), part)
}

/// A URL part for each file in an encoded `artifact`. Its own URL parts stay as they are.
pub fn links_to(agent_url: &str, task_id: &[u8], artifact: &[u8]) -> impl Iterator<Item = Part> {
    let id = wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default();
    // Each file looks up the artifact's name, which must not take a walk through all the parts each time.
    let mut names = Vec::new();
    for tag in [tag::ARTIFACT_ID, tag::ARTIFACT_NAME] {
        wire::put(
            &mut names,
            tag,
            wire::field(artifact, tag).unwrap_or_default(),
        );
    }
    let parts = || repeated(artifact, tag::ARTIFACT_PARTS).map(PartView::of);
    let first = parts().next();
    let is_one_file = first.is_some_and(|first| parts().all(|part| part.continues(&first)));
    let mut rest = parts().enumerate();
    std::iter::from_fn(move || {
        let (index, first) = rest.next()?;
        let mut parts = vec![first];
        if is_one_file {
            parts.extend(rest.by_ref().map(|(_, part)| part));
        }
        let url = if first.is_url() {
            String::from_utf8_lossy(first.content).into_owned()
        } else {
            artifact_url(agent_url, task_id, id, (!is_one_file).then_some(index))
        };
        let file = File {
            parts,
            artifact: &names,
        };
        Some(Part {
            filename: file.name().into_owned(),
            media_type: file.media_type().into_owned(),
            ..Content::Url(url).into()
        })
    })
}

impl Links {
    fn in_artifact(&self, task_id: &[u8], id: &[u8], artifact: &[u8]) -> Option<Vec<u8>> {
        if artifact.len() <= self.inline_bytes {
            return None;
        }
        let parts: Vec<_> = repeated(artifact, tag::ARTIFACT_PARTS)
            .map(PartView::of)
            .collect();
        if parts.iter().map(|part| part.content.len()).sum::<usize>() <= self.inline_bytes {
            return None;
        }
        let url = |part| artifact_url(&self.agent_url, task_id, id, part);
        let file = File { parts, artifact };
        if file.parts.iter().all(|part| part.continues(&file.parts[0])) {
            let mut linked = Vec::new();
            for (tag, content) in
                wire::fields(artifact).filter(|field| field.0 != tag::ARTIFACT_PARTS)
            {
                wire::put(&mut linked, tag, content);
            }
            wire::put(&mut linked, tag::ARTIFACT_PARTS, &file.link(url(None)));
            return Some(linked);
        }
        // These parts are not one file, so each gets a link of its own.
        let mut parts = file.parts.into_iter().enumerate();
        wire::replace(artifact, tag::ARTIFACT_PARTS, |_| {
            let (index, part) = parts.next()?;
            let is_large = !part.is_url() && part.content.len() > SMALL_PART_BYTES;
            is_large.then(|| {
                File {
                    parts: vec![part],
                    artifact,
                }
                .link(url(Some(index)))
            })
        })
    }
}
