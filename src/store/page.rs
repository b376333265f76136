//! `ListTasks`: its filter, its cursor and its pages.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use prost::Message as _;

use crate::error::{Error, Result};
use crate::offload;
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};
use crate::task::snapshot::View;
use crate::task::{Micros, SECOND, TaskId, check};
use crate::wire::{self, tag};

const DEFAULT_PAGE_SIZE: i32 = 50;
const MAX_PAGE_SIZE: i32 = 100;
const USUAL_TASK_BYTES: usize = 320;
/// More than a page's token and counts take, with the header of one task.
const PAGE_FIELD_BYTES: usize = 64;
/// What gRPC clients accept by default, less room for the page's own fields.
const MAX_PAGE_BYTES: usize = (4 << 20) - 1024;

/// The states that a listing can show.
pub const LISTED_STATES: [TaskState; 8] = [
    TaskState::Submitted,
    TaskState::Working,
    TaskState::InputRequired,
    TaskState::AuthRequired,
    TaskState::Completed,
    TaskState::Failed,
    TaskState::Canceled,
    TaskState::Rejected,
];

/// Every store keeps a sorted run of tasks for each state, and a listing merges the runs of these.
pub(super) fn listed_states(query: &Query) -> impl Iterator<Item = TaskState> {
    LISTED_STATES
        .into_iter()
        .filter(|state| query.state.is_none_or(|wanted| wanted == *state))
        .filter(|state| state.is_terminal() || !query.only_finished)
}

/// A task's place in a listing. The id breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    pub status_at: Micros,
    pub id: TaskId,
}

impl SortKey {
    const END: Self = Self {
        status_at: Micros::MAX,
        id: TaskId::max(),
    };

    pub fn token(self) -> String {
        BASE64_URL_SAFE_NO_PAD
            .encode([&self.status_at.to_be_bytes()[..], self.id.as_bytes()].concat())
    }

    fn from_token(token: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (time, id) = bytes.split_first_chunk()?;
        let id = TaskId::from_slice(id)
            .ok()
            .filter(|id| id.get_version() == Some(uuid::Version::SortRand))?;
        Some(Self {
            status_at: Micros::from_be_bytes(*time),
            id,
        })
    }
}

/// The error for a `status` filter that names no state.
pub fn unknown_state() -> Error {
    Error::invalid(
        "status",
        "is not a task state; use one such as TASK_STATE_WORKING",
    )
}

/// A checked `ListTasksRequest`.
pub struct Query {
    pub context_id: Option<String>,
    pub state: Option<TaskState>,
    /// Leaves out the unfinished tasks, but not from the total. No client can ask for this.
    pub only_finished: bool,
    /// The earliest status time that matches.
    pub since: Option<Micros>,
    /// The page holds only tasks older than this one, which ended the page before it.
    pub before: SortKey,
    pub size: usize,
    pub view: View,
}

impl Query {
    pub fn new(request: ListTasksRequest) -> Result<Self> {
        let size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(Error::invalid(
                "pageSize",
                format_args!("is {size}; use 1 to {MAX_PAGE_SIZE}"),
            ));
        }
        let state = TaskState::try_from(request.status).map_err(|_| unknown_state())?;
        let before = match request.page_token.as_str() {
            "" => SortKey::END,
            token => SortKey::from_token(token).ok_or_else(|| {
                Error::invalid(
                    "pageToken",
                    "is not valid; use the nextPageToken of the last page",
                )
            })?,
        };
        let since = match request.status_timestamp_after {
            Some(time) if !(0..1_000_000_000).contains(&time.nanos) => {
                return Err(Error::invalid(
                    "statusTimestampAfter",
                    "has nanos outside 0 to 999999999",
                ));
            }
            Some(time) => Some(
                time.seconds
                    .saturating_mul(SECOND)
                    .saturating_add((i64::from(time.nanos) + 999) / 1000),
            ),
            None => None,
        };
        check::id("contextId", &request.context_id)?;
        Ok(Self {
            view: View {
                artifacts: request.include_artifacts(),
                ..check::view("historyLength", request.history_length)?
            },
            context_id: Some(request.context_id).filter(|id| !id.is_empty()),
            state: Some(state).filter(|state| *state != TaskState::Unspecified),
            only_finished: false,
            since,
            before,
            size: size as usize,
        })
    }
}

/// Builds a response from the matches. The store pushes them, newest first, until it is full.
pub struct Page<'a> {
    query: &'a Query,
    encoded: Vec<u8>,
    count: usize,
    /// Of the last task on the page. The next page starts after it.
    last: Option<SortKey>,
    /// A task did not fit in the page's bytes.
    overflowed: bool,
}

impl<'a> Page<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            encoded: Vec::with_capacity(query.size * USUAL_TASK_BYTES),
            count: 0,
            last: None,
            overflowed: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.overflowed || self.count == self.query.size
    }

    /// Adds an encoded `Task`, unless it does not fit. The first always fits. `charge` is told its size before the copy.
    pub fn push(
        &mut self,
        sort_key: SortKey,
        task: Bytes,
        charge: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let [front, back] = self.query.view.select(&task);
        if self.count > 0 && self.encoded.len() + front.len() + back.len() > MAX_PAGE_BYTES {
            self.overflowed = true;
            return Ok(());
        }
        let len = front.len() + back.len();
        charge(len)?;
        offload::copy(len, || {
            // With room for the page's own fields, the buffer is not copied again when it is finished.
            self.encoded.reserve(len + PAGE_FIELD_BYTES);
            wire::put_joined(&mut self.encoded, tag::PAGE_TASKS, &[front, back]);
        });
        self.count += 1;
        self.last = Some(sort_key);
        Ok(())
    }

    /// The encoded `ListTasksResponse`. `found` is how many matches the store found when it asked
    /// for one more than the page's size, and `total` counts those on all pages.
    pub fn finish(mut self, found: usize, total: usize) -> Bytes {
        let has_more = self.overflowed || found > self.query.size;
        let rest = ListTasksResponse {
            tasks: Vec::new(),
            next_page_token: self
                .last
                .filter(|_| has_more)
                .map(SortKey::token)
                .unwrap_or_default(),
            page_size: self.query.size as i32,
            total_size: i32::try_from(total).unwrap_or(i32::MAX),
        };
        rest.encode_raw(&mut self.encoded);
        self.encoded.into()
    }
}
