//! What a message will take once it is decoded, told without decoding it.

use prost_reflect::MessageDescriptor;

use super::schema::descriptor;
use super::text::outside_strings;
use crate::wire;

/// prost refuses anything deeper.
const DECODER_DEPTH: usize = 100;

/// How many things a decoder allocates for.
#[derive(Clone, Copy, Default)]
pub struct ValueCount {
    /// List items and object members.
    pub values: usize,
    pub objects: usize,
}

impl ValueCount {
    pub fn of(json: &[u8]) -> Self {
        let mut count = Self::default();
        for byte in outside_strings(json).flatten() {
            count.values += usize::from(matches!(byte, b',' | b'[' | b'{'));
            count.objects += usize::from(*byte == b'{');
        }
        count
    }

    /// For the encoded message called `name`.
    pub fn of_encoded(name: &str, encoded: &[u8]) -> Self {
        let mut count = Self::default();
        count.add_encoded(&descriptor(name), encoded, 0);
        count
    }

    fn add_encoded(&mut self, message: &MessageDescriptor, encoded: &[u8], depth: usize) {
        self.objects += usize::from(message.name() == "Struct");
        for (tag, content) in wire::fields(encoded) {
            if let Some(field) = message.get_field(tag).filter(|_| depth < DECODER_DEPTH) {
                self.values += usize::from(field.is_list() || field.is_map());
                if let Some(inner) = field.kind().as_message() {
                    self.add_encoded(inner, content, depth + 1);
                }
            }
        }
    }

    /// About how much memory the decoded form takes, beside its text. Even a small object gets a
    /// B-tree's whole node.
    pub fn decoded_bytes(self) -> usize {
        self.values * 128 + self.objects * 640
    }
}
