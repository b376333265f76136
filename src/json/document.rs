//! JSON text whose large members are printed only as a client takes them.

use bytes::Bytes;
use serde_json::Value;

use super::printer::Printer;
use super::schema::Schema;
use super::text;
use crate::error::Result;

/// A document prints what it is given at once, up to about this size.
const EAGER_BYTES: usize = 128 << 10;

/// JSON text under construction. Its writer supplies the punctuation between the members.
#[derive(Default)]
pub struct Document {
    /// The members that wait to be printed, in order.
    deferred: Vec<Deferred>,
    /// The sum of their encoded lengths.
    deferred_bytes: usize,
    /// Everything else.
    text: Vec<u8>,
}

struct Deferred {
    /// Where in the document's text it belongs.
    at: usize,
    schema: Schema,
    encoded: Bytes,
}

impl Document {
    /// Appends text as it is.
    #[inline]
    pub fn raw(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    pub fn value(&mut self, json: &Value) {
        text::print(json, &mut self.text);
    }

    /// Appends the JSON form of an encoded message. After an error the document is as it was.
    pub fn message(&mut self, schema: Schema, encoded: Bytes) -> Result<()> {
        self.member(schema, &encoded, || encoded.clone())
    }

    /// The same for a slice. `keep` gives the same bytes, and is called if they are printed later.
    pub fn member(
        &mut self,
        schema: Schema,
        encoded: &[u8],
        keep: impl FnOnce() -> Bytes,
    ) -> Result<()> {
        let at = self.text.len();
        if self.size() + encoded.len() > EAGER_BYTES {
            self.deferred_bytes += encoded.len();
            self.deferred.push(Deferred {
                at,
                schema,
                encoded: keep(),
            });
            return Ok(());
        }
        self.text.reserve(2 * encoded.len() + 256);
        let printed = Printer::print_whole(schema, encoded, &mut self.text);
        printed.inspect_err(|_| self.text.truncate(at))
    }

    /// Takes back the text from `size` on, where nothing is deferred.
    pub fn truncate(&mut self, size: usize) {
        self.text.truncate(size - self.deferred_bytes);
    }

    /// How many bytes the document holds now.
    pub fn size(&self) -> usize {
        self.text.len() + self.deferred_bytes
    }

    /// The whole text.
    pub fn into_vec(self) -> Result<Vec<u8>> {
        if self.deferred.is_empty() {
            return Ok(self.text);
        }
        let mut whole = Vec::with_capacity(self.size());
        Pieces::new(&self).print(&mut whole, usize::MAX)?;
        Ok(whole)
    }

    /// The text in pieces of about `piece_bytes`, each of whole characters.
    pub fn pieces(&self, piece_bytes: usize) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
        let mut pieces = Pieces::new(self);
        std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(piece_bytes * 2);
            match pieces.print(&mut piece, piece_bytes) {
                Ok(()) => (!piece.is_empty()).then_some(Ok(piece)),
                Err(error) => Some(Err(error)),
            }
        })
    }
}

/// A place in a document.
struct Pieces<'a> {
    text: &'a [u8],
    /// How much of `text` has been given out.
    copied: usize,
    deferred: &'a [Deferred],
    /// For the deferred member that is under way.
    printer: Option<Printer<'a>>,
}

impl<'a> Pieces<'a> {
    fn new(document: &'a Document) -> Self {
        Self {
            text: &document.text,
            copied: 0,
            deferred: &document.deferred,
            printer: None,
        }
    }

    fn print(&mut self, out: &mut Vec<u8>, enough: usize) -> Result<()> {
        while out.len() < enough {
            if let Some(printer) = self.printer.as_mut().filter(|printer| !printer.is_done()) {
                printer.print(out, enough)?;
                continue;
            }
            let end = self
                .deferred
                .first()
                .map_or(self.text.len(), |member| member.at);
            if self.copied < end {
                let mut stop = end.min(self.copied.saturating_add(enough));
                while stop < end && text::is_continuation(self.text[stop]) {
                    stop += 1;
                }
                out.extend_from_slice(&self.text[self.copied..stop]);
                self.copied = stop;
                continue;
            }
            match self.deferred.split_off_first() {
                Some(member) => self.printer = Some(Printer::new(member.schema, &member.encoded)),
                None => break,
            }
        }
        Ok(())
    }
}
