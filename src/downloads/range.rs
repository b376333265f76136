//! A range of an artifact, which costs what the range does and not what the task does.

use std::ops::Range;

use bytes::Bytes;

use super::{Download, cut_out, find};
use crate::artifact_file::{File, PartView};
use crate::budget::{Permit, SMALL_BYTES};
use crate::engine::{Cursor, Engine, Recipient, Scope};
use crate::error::{ErrorKind, Result};
use crate::offload;
use crate::store::StoredTask;
use crate::store::skeleton::{Extent, Skeleton};
use crate::task::log::damaged;
use crate::task::snapshot::{self, View};

/// A skeleton is in memory as it is, folded, as a list of extents, and as the slices that those stand for.
const SKELETON_COPIES: usize = 4;

/// Some of a file.
pub struct Excerpt {
    /// Its content is only the range.
    pub file: Download,
    /// The length of the whole file.
    pub len: usize,
}

impl Excerpt {
    /// The range of a whole file that `choose` picks when it is told the file's length.
    pub fn of(mut file: Download, choose: impl Fn(usize) -> Range<usize>) -> Self {
        let len = total_len(&file.content);
        let mut cut = cutter(choose(len));
        for piece in &mut file.content {
            *piece = piece.slice(cut(piece.len()));
        }
        Self { file, len }
    }
}

/// Like [`read`](super::read), for the range that `choose` picks when it is told the file's length.
pub async fn read_range(
    engine: &Engine,
    scope: &Scope<'_>,
    task_id: &str,
    artifact_id: &str,
    part: Option<usize>,
    choose: impl Fn(usize) -> Range<usize>,
) -> Result<Excerpt> {
    let reader = Recipient {
        rewrite: None,
        ..engine.reader(scope)
    };
    let key = scope.key("id", task_id)?;
    let task = engine.store.head(&key).await?.visible()?;
    if let Some(whole) = task.log.final_task() {
        // A copy of a short range does not keep the task in memory, and so need not wait for room for all of it.
        if !has_data(&find(&whole, artifact_id, part)?) {
            let mut excerpt = Excerpt::of(
                cut_out(&whole, artifact_id, part, reader.permit())?,
                &choose,
            );
            if total_len(&excerpt.file.content) <= SMALL_BYTES {
                excerpt.file.content = vec![excerpt.file.content.concat().into()];
                return Ok(excerpt);
            }
        }
    } else if task.head.size() > SMALL_BYTES as u64 {
        let read =
            async |permit: &mut _| by_skeleton(&task, artifact_id, part, &choose, permit).await;
        match reader.load(read).await {
            Ok((Some(mut excerpt), permit)) => {
                excerpt.file.content = permit.attach_to_all(excerpt.file.content).collect();
                return Ok(excerpt);
            }
            Err(error) if error.kind != ErrorKind::FellBehind => return Err(error),
            // The file has data to print, or the log has been compacted meanwhile.
            Ok((None, _)) | Err(_) => {}
        }
    }

    let permit = reader.permit();
    let task = Cursor::at_end(task, reader)
        .current_task(View::WHOLE)
        .await?;
    Ok(Excerpt::of(
        cut_out(&task, artifact_id, part, permit)?,
        choose,
    ))
}

fn total_len(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

fn has_data(file: &File<'_>) -> bool {
    file.parts.iter().any(PartView::is_data)
}

/// Is told the length of each piece of a file in turn, and gives that piece's share of `range`.
fn cutter(range: Range<usize>) -> impl FnMut(usize) -> Range<usize> {
    let mut start = 0;
    move |len| {
        let [from, to] = [range.start, range.end].map(|at| at.saturating_sub(start).min(len));
        start += len;
        from..to
    }
}

/// `None` if the file has data among its parts.
async fn by_skeleton(
    task: &StoredTask,
    artifact_id: &str,
    part: Option<usize>,
    choose: impl Fn(usize) -> Range<usize>,
    permit: &mut Permit,
) -> Result<Option<Excerpt>> {
    let segments = task.log.skeletons(task.head.log_len, permit).await?;
    let skeletons: Vec<_> = segments.iter().map(|one| one.bytes.clone()).collect();
    let skeleton_bytes = total_len(&skeletons);
    permit.charge(skeleton_bytes * (SKELETON_COPIES - 1))?;
    let folded = offload::run(skeleton_bytes, || {
        snapshot::fold(task.id, "", &skeletons, true)
    });
    let file = find(&folded, artifact_id, part)?;
    if has_data(&file) {
        return Ok(None);
    }

    let extents = || (file.parts.iter()).flat_map(|part| Extent::all_in(part.content));
    let len = extents().map(|extent| extent.range.len()).sum();
    let (mut cut, mut wanted) = (cutter(choose(len)), Vec::new());
    for Extent { segment, range } in extents() {
        let share = cut(range.len());
        if !share.is_empty() {
            let range = range.start + share.start..range.start + share.end;
            wanted.push(Extent { segment, range });
        }
    }
    let file = Download::of(&file, load(&segments, &wanted, permit).await?);
    Ok(Some(Excerpt { file, len }))
}

/// The bytes of each extent. Neighbours in one segment are read together.
async fn load(
    segments: &[Skeleton],
    extents: &[Extent],
    permit: &mut Permit,
) -> Result<Vec<Bytes>> {
    let mut content = Vec::with_capacity(extents.len());
    let are_neighbours = |one: &Extent, next: &Extent| {
        one.segment == next.segment && one.range.end <= next.range.start
    };
    for run in extents.chunk_by(are_neighbours) {
        let index = segments.binary_search_by_key(&run[0].segment, |segment| segment.end);
        let segment = &segments[index.map_err(|_| damaged())?];
        let (start, end) = (run[0].range.start, run[run.len() - 1].range.end);
        permit.charge(end - start)?;
        let span = segment.events.read(start..end).await?;
        let slice =
            |Extent { range, .. }: &Extent| span.slice(range.start - start..range.end - start);
        content.extend(run.iter().map(slice));
    }
    Ok(content)
}
