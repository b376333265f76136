//! The one way in for a request's body. It is read within the size limit, and counts in one budget, with all that it
//! decodes to, until its call is answered. The work on a large one begins off the runtime's threads.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::{headers, reply};
use crate::budget::{self, Budget, Permit};
use crate::error::{Error, ErrorKind, Result};
use crate::json::{self, ValueCount};
use crate::offload;

/// Smaller bodies need no budget, so reads and cancels get through when it is spent.
const SMALL_BYTES: usize = 16 << 10;

/// A flag byte and a length.
const GRPC_PREFIX: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Grpc,
    Plain,
}

/// The body that hyper gives, or the one that gRPC-Web makes of it.
pub trait RequestBody:
    http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static
{
}
impl<
    B: http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static,
> RequestBody for B
{
}

/// The body of an HTTP request, as a route gets it. Only a [`BodyReader`] can open it.
pub struct Unread(Incoming);

impl From<Incoming> for Unread {
    fn from(body: Incoming) -> Self {
        Self(body)
    }
}

/// A body's share of the budget. Work that outlives its request takes a clone, for as long as it holds what was sent.
#[derive(Clone)]
pub struct Share {
    bytes: usize,
    _permit: Option<Arc<Permit>>,
}

impl Share {
    /// Runs `work` on the body. If that is large, the work is off the runtime's threads until it first waits.
    pub fn cover<F: Future + Unpin>(&self, work: F) -> impl Future<Output = F::Output> {
        offload::start(self.bytes, work)
    }
}

/// The budget of `--max-buffered-bytes`, for one listener.
pub fn request_budget(max_bytes: usize, budget_bytes: usize) -> Arc<Budget> {
    let refusal = "too many large requests are under way (--max-buffered-bytes); try again";
    Budget::new(budget_bytes.max(max_bytes), SMALL_BYTES, refusal)
}

/// Reads whole bodies. `budget` counts the bytes of all the large ones that are under way.
pub struct BodyReader {
    max_bytes: usize,
    budget: Arc<Budget>,
}

impl BodyReader {
    pub fn new(max_bytes: usize, budget: Arc<Budget>) -> Self {
        Self { max_bytes, budget }
    }

    /// Runs `answer` on the body of a gRPC call.
    pub async fn grpc<F: Future + Unpin>(
        &self,
        caller: &Arc<str>,
        body: impl RequestBody,
        answer: impl FnOnce(Bytes) -> F,
    ) -> Result<F::Output> {
        let (bytes, mut permit) = self.read(caller, body, Framing::Grpc).await?;
        // Decoded values take far more memory than their bytes, so they are counted first. Only a send can have many.
        if let Some(message) = plain_message(&bytes).filter(|message| message.len() > SMALL_BYTES) {
            let count = || ValueCount::of_encoded("SendMessageRequest", message);
            admit_values(&mut permit, offload::run(message.len(), count))?;
        }
        let size = gunzipped_size(&bytes).unwrap_or(bytes.len());
        Ok(offload::start(size, answer(bytes)).await)
    }

    /// Runs `answer` on the JSON text of a body, which may be empty.
    pub async fn json<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        &self,
        caller: &Arc<str>,
        head: &Parts,
        body: Unread,
        answer: impl FnOnce(Bytes, Share) -> F,
    ) -> Result<T, E> {
        let (bytes, mut permit) = self.read(caller, body.0, Framing::Plain).await?;
        require_json(head, &bytes)?;
        let text = offload::run(bytes.len(), || admit_json(bytes, &mut permit))?;
        let share = Share {
            bytes: text.len(),
            _permit: permit.is_counted().then(|| Arc::new(permit)),
        };
        let answer = pin!(answer(text, share.clone()));
        share.cover(answer).await
    }

    async fn read(
        &self,
        caller: &Arc<str>,
        body: impl RequestBody,
        framing: Framing,
    ) -> Result<(Bytes, Permit)> {
        let late = |_| {
            ErrorKind::InvalidRequest.error("the request's body did not arrive within 60 seconds")
        };
        tokio::time::timeout(TIMEOUT, pin!(self.collect(caller, body, framing)))
            .await
            .map_err(late)?
    }

    async fn collect(
        &self,
        caller: &Arc<str>,
        mut body: impl RequestBody,
        framing: Framing,
    ) -> Result<(Bytes, Permit)> {
        let overhead = if framing == Framing::Grpc {
            GRPC_PREFIX
        } else {
            0
        };
        let mut expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut bytes, mut permit) = (Vec::new(), self.budget.permit(caller));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                ErrorKind::InvalidRequest.error(format!("the request broke off: {error}"))
            })?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if let (Framing::Grpc, Some([_, length @ ..])) =
                (framing, bytes.first_chunk::<GRPC_PREFIX>())
            {
                expected = GRPC_PREFIX + u32::from_be_bytes(*length) as usize;
            }
            expected = expected.max(bytes.len());
            if let Err(error) = self.admit(&mut permit, expected.saturating_sub(overhead)) {
                // Discarding the rest may take long, so the memory is given back first.
                drop((bytes, permit));
                if framing == Framing::Plain {
                    self.discard(body).await;
                }
                return Err(error);
            }
            bytes.reserve(expected - bytes.len());
        }
        if framing == Framing::Grpc
            && let Some(size) = gunzipped_size(&bytes)
        {
            self.admit(&mut permit, size)?;
        }
        Ok((bytes.into(), permit))
    }

    /// Many HTTP/1 clients read the answer only after they have sent everything.
    async fn discard(&self, mut body: impl RequestBody) {
        let mut left = self.max_bytes.saturating_mul(2);
        while left > 0
            && let Some(Ok(frame)) = body.frame().await
        {
            left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
    }

    fn admit(&self, permit: &mut Permit, bytes: usize) -> Result<()> {
        if bytes > self.max_bytes {
            return Err(self.too_large());
        }
        permit.charge_up_to(bytes)
    }

    fn too_large(&self) -> Error {
        let limit = self.max_bytes;
        ErrorKind::TooLarge.error(format!(
            "the request is over {limit} bytes (--max-request-bytes); send large files by URL"
        ))
    }
}

/// A web page can send any other content type without asking first.
fn require_json(head: &Parts, body: &[u8]) -> Result<()> {
    let media_type = headers::text(&head.headers, CONTENT_TYPE).and_then(reply::json_type);
    if media_type.is_none() && (!body.is_empty() || head.headers.contains_key(ORIGIN)) {
        return Err(ErrorKind::UnsupportedMediaType
            .error("set Content-Type to application/json or application/a2a+json"));
    }
    Ok(())
}

/// Counts the values in `bytes`, and gives their [mended](json::mend) text.
fn admit_json(bytes: Bytes, permit: &mut Permit) -> Result<Bytes> {
    if bytes.len() > SMALL_BYTES {
        admit_values(permit, ValueCount::of(&bytes))?;
    }
    Ok(match json::mend(&bytes) {
        Cow::Borrowed(text) => bytes.slice_ref(text),
        Cow::Owned(text) => text.into(),
    })
}

/// Adds what a body's values take once they are decoded.
fn admit_values(permit: &mut Permit, count: ValueCount) -> Result<()> {
    match count.decoded_bytes() {
        _ if count.values > json::MAX_VALUES => Err(json::too_many_values()),
        ..=budget::SMALL_BYTES => Ok(()),
        decoded => permit.charge_afresh(decoded),
    }
}

/// The message in a gRPC body, unless it is compressed.
fn plain_message(body: &[u8]) -> Option<&[u8]> {
    body.strip_prefix(&[0])?.get(GRPC_PREFIX - 1..)
}

/// For a compressed gRPC message, the room that it needs by its gzip trailer. The decoder must hold it to that.
pub fn gunzipped_size(body: &[u8]) -> Option<usize> {
    let ([1, length @ ..], rest) = body.split_first_chunk::<GRPC_PREFIX>()? else {
        return None;
    };
    let message = rest.get(..u32::from_be_bytes(*length) as usize)?;
    Some(
        message
            .len()
            .max(u32::from_le_bytes(*message.last_chunk()?) as usize),
    )
}
