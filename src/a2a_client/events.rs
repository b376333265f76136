//! Reads the body of an HTTP response, whole or as server-sent events, within a bound.

use bytes::{Buf, Bytes};

use super::bounds::Bounds;
use super::error::{CallError, Result};

pub async fn read_whole(response: &mut reqwest::Response, bounds: &mut Bounds) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > bounds.max_bytes {
            return Err(CallError::TooLarge);
        }
        bounds.hold(body.len() + chunk.len()).await;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Finds the events in a stream's bytes, however those are cut up.
#[derive(Default)]
pub struct EventReader {
    unread: Bytes,
    line: Vec<u8>,
    data: Vec<u8>,
    /// The last line ended in CR, so an LF that comes next is part of that ending.
    is_after_cr: bool,
}

impl EventReader {
    /// The data of the next event. An event that the stream's end cuts short is dropped.
    pub async fn next(
        &mut self,
        response: &mut reqwest::Response,
        bounds: &mut Bounds,
    ) -> Result<Option<Vec<u8>>> {
        loop {
            let event = self.take_event();
            if event.as_ref().unwrap_or(&self.data).len() + self.line.len() > bounds.max_bytes {
                return Err(CallError::TooLarge);
            }
            if event.is_some() {
                return Ok(event);
            }
            bounds.hold(self.data.len() + self.line.len()).await;
            match response.chunk().await? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(None),
            }
        }
    }

    fn take_event(&mut self) -> Option<Vec<u8>> {
        while let Some(first) = self.unread.first() {
            if std::mem::take(&mut self.is_after_cr) && *first == b'\n' {
                self.unread.advance(1);
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', &self.unread);
            let piece = self.unread.split_to(end.unwrap_or(self.unread.len()));
            self.line.extend_from_slice(&piece);
            end?;
            self.is_after_cr = self.unread.get_u8() == b'\r';
            if let Some(data) = self.line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            } else if self.line.is_empty() && !self.data.trim_ascii().is_empty() {
                return Some(std::mem::take(&mut self.data));
            }
            self.line.clear();
        }
        None
    }
}
