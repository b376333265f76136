//! The body of a gRPC stream, or of a large response.
//!
//! tonic would copy each message whole into a buffer, and keep that buffer for as long as the stream is open.

use std::io::Write as _;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::ready;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::api::outgoing::{self, Outgoing, Payload};
use crate::api::reply::Response;
use crate::engine::Events;
use crate::error::{Error, Result};
use crate::offload;

/// Messages up to this size are copied into one buffer, so that they share a frame. A larger one is sent from where it is.
pub const COPIED_BYTES: usize = 128 << 10;

/// The messages of a response. A handler puts them in the response's extensions, so that tonic does not encode them.
#[derive(Clone)]
pub struct Messages(Arc<Mutex<Option<Events>>>);

impl Messages {
    /// A response for tonic to give its headers to. [`fill`] replaces its body.
    pub fn response<T>(placeholder: T, messages: Events) -> tonic::Response<T> {
        let mut response = tonic::Response::new(placeholder);
        let messages = Self(Arc::new(Mutex::new(Some(messages))));
        response.extensions_mut().insert(messages);
        response
    }
}

/// Gives `response` its body, if its handler left that to this module.
pub fn fill(mut response: Response, outgoing: Outgoing) -> Response {
    let messages = response.extensions_mut().remove::<Messages>();
    let Some(messages) = messages.and_then(|messages| messages.0.lock().take()) else {
        return response;
    };
    let compresses = response.headers().contains_key("grpc-encoding");
    let failure = Arc::new(Mutex::new(None));
    let failed = failure.clone();
    let batches = outgoing::batches(messages, move |batch: &mut Batch, message| match message {
        Ok(message) => batch.push(message.bytes, compresses),
        Err(error) => *failed.lock() = Some(error),
    });
    let data = batches
        .filter(|batch| ready(batch.size() > 0))
        .flat_map(move |batch| outgoing.send(batch))
        .map_ok(Frame::data)
        .map_err(Status::from);
    let trailers = stream::once(async move { trailers(failure.lock().take()) });
    response.map(|_| Body::new(StreamBody::new(data.chain(trailers))))
}

fn trailers(failure: Option<Error>) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    let status = failure.map_or_else(|| Status::new(Code::Ok, ""), Status::from);
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}

/// Messages with their prefixes. Only the last can be a large one.
#[derive(Default)]
struct Batch {
    copied: Vec<u8>,
    large: Bytes,
    /// The large message before it was compressed. Its permit is attached to it, and must last until the copy is sent.
    _original: Option<Bytes>,
}

impl Batch {
    fn push(&mut self, mut message: Bytes, compresses: bool) {
        if compresses {
            let compressed = offload::run(message.len(), || gzip(&message));
            self._original = Some(std::mem::replace(&mut message, compressed));
        }
        self.copied.put_u8(compresses.into());
        self.copied.put_u32(message.len() as u32);
        if message.len() > COPIED_BYTES {
            self.large = message;
        } else {
            self.copied.extend_from_slice(&message);
            self._original = None;
        }
    }
}

impl outgoing::Batch for Batch {
    fn reserve(&mut self, bytes: usize) {
        self.copied.reserve(bytes);
    }
}

impl Payload for Batch {
    fn size(&self) -> usize {
        self.copied.len() + self.large.len()
    }

    fn into_whole(mut self) -> Result<Bytes> {
        self.copied.extend_from_slice(&self.large);
        Ok(self.copied.into())
    }

    fn pieces(&self, piece_bytes: usize) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
        let pieces = self
            .copied
            .chunks(piece_bytes)
            .chain(self.large.chunks(piece_bytes));
        pieces.map(|piece| Ok(piece.to_vec()))
    }
}

fn gzip(message: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(message).and_then(|()| encoder.finish());
    compressed.expect("gzip writes to memory").into()
}
