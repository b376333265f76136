//! Keeps a key out of a response that quotes it, as an error about a bad header may.

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use memchr::memmem;

/// A shorter value is a dummy such as `none`, and covering that would garble ordinary text.
pub const MIN_KEY_BYTES: usize = 12;

/// Writes stars over values, so that the length stays.
#[derive(Default)]
pub struct Mask {
    values: Vec<String>,
    /// The end of the last chunk, if a value may start there.
    held: Vec<u8>,
}

impl Mask {
    pub fn add(&mut self, value: &str) {
        if value.len() >= MIN_KEY_BYTES && !self.values.iter().any(|known| known == value) {
            self.values.push(value.to_owned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn cover_headers(&self, headers: &mut HeaderMap) {
        for header in headers.values_mut() {
            let mut bytes = header.as_bytes().to_vec();
            self.cover(&mut bytes);
            if let Ok(covered) = HeaderValue::try_from(bytes) {
                *header = covered;
            }
        }
    }

    fn cover(&self, bytes: &mut [u8]) {
        for value in &self.values {
            let mut from = 0;
            while let Some(offset) = memmem::find(&bytes[from..], value.as_bytes()) {
                from += offset + value.len();
                bytes[from - value.len()..from].fill(b'*');
            }
        }
    }

    /// An event of a stream ends in a line break, which no value holds, so none is held back.
    fn pass(&mut self, chunk: Bytes) -> Bytes {
        if self.is_empty() {
            return chunk;
        }
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(&chunk);
        self.cover(&mut bytes);
        let begun = |value: &String| {
            let mut lengths = (1..value.len()).rev();
            lengths.find(|length| bytes.ends_with(&value.as_bytes()[..*length]))
        };
        let held = self.values.iter().filter_map(begun).max().unwrap_or(0);
        self.held = bytes.split_off(bytes.len() - held);
        bytes.into()
    }
}

/// A response's body behind a mask. It has no trailers.
pub struct Masked {
    pub body: Incoming,
    pub mask: Mask,
    /// It has no length and no chunks. Many servers end such a body without closing TLS first, which is an error to rustls.
    pub ends_with_connection: bool,
}

fn is_hang_up(error: &hyper::Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(context));
        let next = next
            .filter(|next| !(self.ends_with_connection && next.as_ref().is_err_and(is_hang_up)));
        let bytes = match next.transpose()? {
            Some(frame) => self.mask.pass(frame.into_data().unwrap_or_default()),
            None if self.mask.held.is_empty() => return Poll::Ready(None),
            None => std::mem::take(&mut self.mask.held).into(),
        };
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.mask.held.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_covered_wherever_the_chunks_end() {
        let (value, mut random) = ("sk-sk-0123456789", fastrand::Rng::with_seed(1));
        let text = format!("sk-{value}{value} sk-sk-012 {value}\n\nsk");
        for _ in 0..500 {
            let (mut mask, mut rest, mut passed) =
                (Mask::default(), Bytes::from(text.clone()), Vec::new());
            mask.add(value);
            while !rest.is_empty() {
                passed.extend(mask.pass(rest.split_to(random.usize(..=rest.len().min(20)))));
            }
            assert_eq!(mask.held, b"sk");
            passed.extend(mask.held);
            assert_eq!(
                passed,
                text.replace(value, &"*".repeat(value.len())).as_bytes()
            );
        }
    }
}
