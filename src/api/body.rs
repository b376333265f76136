//! Reads request bodies within the size limit, and within one budget for all of them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;

use crate::budget::{self, Budget, Permit};
use crate::error::{Error, ErrorKind, Result};
use crate::json::{self, ValueCount};

/// Smaller bodies need no budget, so reads and cancels get through when it is spent.
pub const SMALL_BYTES: usize = 16 << 10;

/// A flag byte and a length.
const GRPC_PREFIX: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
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

    /// The permit is to be held until the call is answered.
    pub async fn read(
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

/// Adds what a body's values take once they are decoded.
pub fn admit_values(permit: &mut Permit, count: ValueCount) -> Result<()> {
    match count.decoded_bytes() {
        _ if count.values > json::MAX_VALUES => Err(json::too_many_values()),
        ..=budget::SMALL_BYTES => Ok(()),
        decoded => permit.charge(decoded),
    }
}

/// The message in a gRPC body, unless it is compressed.
pub fn plain_message(body: &[u8]) -> Option<&[u8]> {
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
