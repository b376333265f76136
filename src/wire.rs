//! Just enough of protobuf's wire format to join and split encoded messages without decoding them.
//!
//! This is the only file that uses `prost::encoding`, which prost does not promise to keep stable.

use bytes::{Buf, BufMut};
use prost::encoding::{
    WireType, decode_varint, encode_key, encode_varint, encoded_len_varint, key_len,
};

/// Field numbers from `a2a.proto`.
pub mod tag {
    pub const TASK_ID: u32 = 1;
    pub const TASK_CONTEXT_ID: u32 = 2;
    pub const TASK_STATUS: u32 = 3;
    pub const TASK_ARTIFACTS: u32 = 4;
    pub const TASK_HISTORY: u32 = 5;
    pub const TASK_METADATA: u32 = 6;
    pub const STATUS_STATE: u32 = 1;
    pub const STATUS_MESSAGE: u32 = 2;
    pub const STATUS_TIMESTAMP: u32 = 3;
    pub const MESSAGE_CONTEXT_ID: u32 = 2;
    pub const MESSAGE_TASK_ID: u32 = 3;
    pub const MESSAGE_PARTS: u32 = 5;
    pub const MESSAGE_METADATA: u32 = 6;
    pub const ARTIFACT_ID: u32 = 1;
    pub const ARTIFACT_NAME: u32 = 2;
    pub const ARTIFACT_PARTS: u32 = 4;
    pub const ARTIFACT_METADATA: u32 = 5;
    pub const PART_TEXT: u32 = 1;
    pub const PART_RAW: u32 = 2;
    pub const PART_URL: u32 = 3;
    pub const PART_DATA: u32 = 4;
    pub const PART_METADATA: u32 = 5;
    pub const PART_FILENAME: u32 = 6;
    pub const PART_MEDIA_TYPE: u32 = 7;
    // The two kinds of update share their numbers, and so do the two kinds of response.
    pub const UPDATE_TASK_ID: u32 = 1;
    pub const UPDATE_CONTEXT_ID: u32 = 2;
    pub const UPDATE_BODY: u32 = 3;
    pub const UPDATE_APPEND: u32 = 4;
    pub const UPDATE_LAST_CHUNK: u32 = 5;
    pub const RESPONSE_TASK: u32 = 1;
    pub const RESPONSE_MESSAGE: u32 = 2;
    pub const RESPONSE_STATUS_UPDATE: u32 = 3;
    pub const RESPONSE_ARTIFACT_UPDATE: u32 = 4;
    pub const PAGE_TASKS: u32 = 1;
    pub const PAGE_NEXT_TOKEN: u32 = 2;
    // This is from `storage.proto`.
    pub const DETAILS_FILES: u32 = 20;
    pub const DETAILS_METADATA: u32 = 1;
    // These are from `timestamp.proto`.
    pub const TIMESTAMP_SECONDS: u32 = 1;
    pub const TIMESTAMP_NANOS: u32 = 2;
    // These are from `struct.proto`, and from the entry of any map.
    pub const VALUE_NULL: u32 = 1;
    pub const VALUE_NUMBER: u32 = 2;
    pub const VALUE_STRING: u32 = 3;
    pub const VALUE_BOOL: u32 = 4;
    pub const VALUE_STRUCT: u32 = 5;
    pub const VALUE_LIST: u32 = 6;
    pub const STRUCT_FIELDS: u32 = 1;
    pub const LIST_VALUES: u32 = 1;
    pub const ENTRY_KEY: u32 = 1;
    pub const ENTRY_VALUE: u32 = 2;
}

/// What a field holds.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    /// Text, bytes or a message.
    Bytes(&'a [u8]),
    /// An integer, or the bits of a double.
    Number(u64),
}

/// Takes the first field off `rest`, as its number and content. `None` at the end, or for malformed input.
#[inline(always)]
pub fn split_value<'a>(rest: &mut &'a [u8]) -> Option<(u32, Content<'a>)> {
    // Most fields are short texts, messages or numbers, whose key and length or value take one byte each.
    if let [key @ 8..0x80, len @ ..0x80, after @ ..] = *rest {
        if key & 7 == WireType::LengthDelimited as u8 {
            let (content, after) = after.split_at_checked(usize::from(*len))?;
            *rest = after;
            return Some((u32::from(key >> 3), Content::Bytes(content)));
        }
        if key & 7 == WireType::Varint as u8 {
            *rest = after;
            return Some((u32::from(key >> 3), Content::Number(u64::from(*len))));
        }
    }
    if rest.is_empty() {
        return None;
    }
    split_any_value(rest)
}

fn split_any_value<'a>(rest: &mut &'a [u8]) -> Option<(u32, Content<'a>)> {
    let key = u32::try_from(split_varint(rest)?)
        .ok()
        .filter(|key| *key >= 8)?;
    let content = match WireType::try_from(u64::from(key & 7)).ok()? {
        WireType::LengthDelimited => Content::Bytes(split_delimited(rest)?),
        WireType::Varint => Content::Number(split_varint(rest)?),
        WireType::SixtyFourBit => Content::Number(rest.try_get_u64_le().ok()?),
        WireType::ThirtyTwoBit => Content::Number(rest.try_get_u32_le().ok()?.into()),
        WireType::StartGroup | WireType::EndGroup => Content::Number(0),
    };
    Some((key >> 3, content))
}

#[inline(always)]
fn split_varint(rest: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *rest) = match *rest {
        [only @ ..0x80, after @ ..] => (u64::from(*only), after),
        [low, high @ ..0x80, after @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, after),
        _ => return decode_varint(rest).ok(),
    };
    Some(number)
}

/// Like [`split_value`], but the content of a numeric field is empty.
#[inline(always)]
fn split_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    match split_value(rest)? {
        (tag, Content::Bytes(content)) => Some((tag, content)),
        (tag, Content::Number(_)) => Some((tag, &[])),
    }
}

/// Each field's number and content, up to the end or to malformed input.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || split_field(&mut rest))
}

/// The message from its first field whose number `skips` refuses.
pub fn skip_while(mut message: &[u8], mut skips: impl FnMut(u32) -> bool) -> &[u8] {
    let mut rest = message;
    while split_field(&mut rest).is_some_and(|(tag, _)| skips(tag)) {
        message = rest;
    }
    message
}

/// The message without its first `count` fields.
pub fn skip(mut message: &[u8], count: usize) -> &[u8] {
    for _ in 0..count {
        split_field(&mut message);
    }
    message
}

/// The content of the first field with the number `wanted`.
pub fn field(message: &[u8], wanted: u32) -> Option<&[u8]> {
    fields(message)
        .find(|(tag, _)| *tag == wanted)
        .map(|(_, content)| content)
}

/// The value of the integer, enum or boolean field with the number `wanted`, which is 0 if it is absent.
pub fn number(mut message: &[u8], wanted: u32) -> u64 {
    let mut value = 0;
    while let Some((tag, content)) = split_value(&mut message) {
        if tag == wanted
            && let Content::Number(number) = content
        {
            value = number;
        }
    }
    value
}

/// The seconds and nanoseconds of an encoded `Timestamp`.
pub fn timestamp(mut time: &[u8]) -> (i64, i32) {
    let (mut seconds, mut nanos) = (0, 0);
    while let Some(field) = split_value(&mut time) {
        match field {
            (tag::TIMESTAMP_SECONDS, Content::Number(number)) => seconds = number as i64,
            (tag::TIMESTAMP_NANOS, Content::Number(number)) => nanos = number as i32,
            _ => {}
        }
    }
    (seconds, nanos)
}

/// `message` with new content for those of the fields `wanted` that `edit` changes. `None` if it changes none.
pub fn replace(
    message: &[u8],
    wanted: u32,
    mut edit: impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let (mut out, mut copied, mut rest) = (Vec::new(), 0, message);
    loop {
        let start = message.len() - rest.len();
        let Some((tag, content)) = split_field(&mut rest) else {
            break;
        };
        if tag == wanted
            && let Some(content) = edit(content)
        {
            out.extend_from_slice(&message[copied..start]);
            put(&mut out, tag, &content);
            copied = message.len() - rest.len();
        }
    }
    (copied > 0).then(|| [&out, &message[copied..]].concat())
}

/// How many bytes a field takes whose content has `content_len`.
#[inline]
pub fn field_len(tag: u32, content_len: usize) -> usize {
    key_len(tag) + encoded_len_varint(content_len as u64) + content_len
}

/// How many bytes these fields take together.
pub fn fields_len<'a>(fields: impl Iterator<Item = (u32, &'a [u8])>) -> usize {
    fields
        .map(|(tag, content)| field_len(tag, content.len()))
        .sum()
}

/// Starts a field whose content the caller appends.
#[inline]
pub fn put_header(out: &mut Vec<u8>, tag: u32, content_len: usize) {
    let key = (tag << 3 | WireType::LengthDelimited as u32) as usize;
    if key | content_len < 0x80 {
        return out.extend_from_slice(&[key as u8, content_len as u8]);
    }
    put_len(out, key);
    put_len(out, content_len);
}

/// Appends a field of bytes, text or an encoded message.
pub fn put(out: &mut Vec<u8>, tag: u32, content: &[u8]) {
    put_header(out, tag, content.len());
    out.extend_from_slice(content);
}

/// Appends a field whose content is these pieces, joined.
#[inline(always)]
pub fn put_joined(out: &mut Vec<u8>, tag: u32, pieces: &[&[u8]]) {
    let content_len = pieces.iter().map(|piece| piece.len()).sum();
    out.reserve(field_len(tag, content_len));
    put_header(out, tag, content_len);
    for piece in pieces {
        out.extend_from_slice(piece);
    }
}

/// A message with that one field.
#[inline]
pub fn wrap(tag: u32, pieces: &[&[u8]]) -> bytes::Bytes {
    let content_len = pieces.iter().map(|piece| piece.len()).sum();
    let mut out = Vec::with_capacity(field_len(tag, content_len));
    put_joined(&mut out, tag, pieces);
    out.into()
}

/// Appends a message as a field, with no buffer in between.
pub fn put_message(out: &mut Vec<u8>, tag: u32, message: &impl prost::Message, encoded_len: usize) {
    put_header(out, tag, encoded_len);
    message.encode_raw(out);
}

/// How many bytes [`put_flag`] appends.
pub fn flag_len(tag: u32, is_set: bool) -> usize {
    if is_set { key_len(tag) + 1 } else { 0 }
}

/// Appends a boolean field. As in any encoded message, false is left out.
pub fn put_flag(out: &mut Vec<u8>, tag: u32, is_set: bool) {
    if is_set {
        put_len(out, (tag << 3 | WireType::Varint as u32) as usize);
        out.push(1);
    }
}

/// Appends a field of an integer, an enum or a boolean, even if it is zero.
pub fn put_varint(out: &mut Vec<u8>, tag: u32, number: u64) {
    encode_key(tag, WireType::Varint, out);
    encode_varint(number, out);
}

pub fn put_double(out: &mut Vec<u8>, tag: u32, number: f64) {
    encode_key(tag, WireType::SixtyFourBit, out);
    out.put_f64_le(number);
}

/// A varint may be longer than its number needs, so this much room can be left for any length.
const OPEN_LEN_BYTES: usize = 5;

/// Starts a field whose length is not known yet. Gives where its content starts, for [`close_field`].
pub fn open_field(out: &mut Vec<u8>, tag: u32) -> usize {
    encode_key(tag, WireType::LengthDelimited, out);
    out.extend_from_slice(&[0; OPEN_LEN_BYTES]);
    out.len()
}

/// Ends the field whose content is everything from `start` on.
pub fn close_field(out: &mut [u8], start: usize) {
    let mut len = out.len() - start;
    for byte in &mut out[start - OPEN_LEN_BYTES..start] {
        *byte = len as u8 | 0x80;
        len >>= 7;
    }
    out[start - 1] &= 0x7f;
}

/// Appends a length as a varint.
#[inline]
pub fn put_len(out: &mut Vec<u8>, len: usize) {
    match len {
        ..0x80 => out.push(len as u8),
        0x80..0x4000 => out.extend_from_slice(&[len as u8 | 0x80, (len >> 7) as u8]),
        _ => encode_varint(len as u64, out),
    }
}

/// Takes a varint length off `rest`, and then that many bytes.
#[inline]
pub fn split_delimited<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(split_varint(rest)?).ok()?;
    rest.split_off(..len)
}
