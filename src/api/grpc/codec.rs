//! tonic's codec: requests are decoded with a clear error, and responses are already encoded.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::error::Error;
use crate::json::{self, ValueCount};

/// The size that tonic's buffer starts with. It is small, because every open call has one.
const BUFFER_BYTES: usize = 1 << 10;
/// tonic sends what it has gathered at this size.
const FRAME_BYTES: usize = 32 << 10;

pub struct Codec<Request>(PhantomData<Request>);

impl<Request> Default for Codec<Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Request: prost::Message + prost::Name + Default + 'static> tonic::codec::Codec
    for Codec<Request>
{
    type Encode = Bytes;
    type Decode = Box<Request>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Request> Encoder for Codec<Request> {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, response: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&response);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, FRAME_BYTES)
    }
}

impl<Request: prost::Message + prost::Name + Default> Decoder for Codec<Request> {
    type Item = Box<Request>;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Box<Request>>, Status> {
        let bytes = source.copy_to_bytes(source.remaining());
        if bytes.len() > json::MAX_VALUES
            && ValueCount::of_encoded(Request::NAME, &bytes).values > json::MAX_VALUES
        {
            return Err(json::too_many_values().into());
        }
        prost::Message::decode(bytes).map(Some).map_err(|error| {
            let text = error.to_string();
            let problem = match text.rsplit(": ").next().unwrap_or_default() {
                "recursion limit reached" => {
                    "is nested too deeply; flatten its data, or send it as text".to_owned()
                }
                cause => {
                    format!("is not valid protobuf ({cause}); generate the client from a2a.proto")
                }
            };
            Error::invalid(Request::NAME, problem).into()
        })
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, FRAME_BYTES)
    }
}
