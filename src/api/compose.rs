//! The one way out for a response that a route makes itself, such as a tool's result or a tree of Markdown.
//!
//! The work of making one may take many times the memory of its input, so only a few such conversions run at once, off
//! the runtime's threads. The text that comes of it counts in `--max-sending-bytes` until it is sent.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
#[cfg(feature = "mcp")]
use futures_util::{future::ready, stream};

use super::outgoing::{Outgoing, Payload};
use crate::budget::{Budget, Permit};
use crate::engine::Recipient;
use crate::error::Result;
use crate::offload;

/// An authenticated caller has half of any budget, so with two there is one left for the others.
const MAX_CONVERSIONS: usize = 2;

#[derive(Clone)]
pub struct Composer {
    /// `--max-sending-bytes`.
    sending: Arc<Budget>,
    outgoing: Outgoing,
    conversions: Arc<Budget>,
}

/// The text of a response or an event. A large one is already on its way, so a reader that stalls cannot keep it.
pub struct Printed(Text);

enum Text {
    Whole(Bytes),
    InPieces(BoxStream<'static, Result<Bytes>>),
}

impl Composer {
    pub fn new(sending: Arc<Budget>, outgoing: Outgoing) -> Self {
        Self {
            sending,
            outgoing,
            conversions: Budget::new(MAX_CONVERSIONS, 0, "too many conversions are under way"),
        }
    }

    /// Runs `work`, whose time and memory grow with `bytes`. What it works on must count in a budget during the wait,
    /// and what it gives must be short or go to [`print`](Self::print).
    pub async fn convert<T>(&self, caller: &Arc<str>, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes < offload::HEAVY_BYTES {
            return work();
        }
        let mut place = self.conversions.permit(caller);
        while place.charge(1).is_err() {
            place.wait().await;
        }
        // A wait may have taken both places.
        place.shrink_to(1);
        offload::blocking(work)
    }

    /// Counts the text that `make` gives. With no room for it, this drops the text, waits, and has it made again.
    pub async fn print<F: Future<Output = Result<Vec<u8>>>>(
        &self,
        caller: &Arc<str>,
        make: impl Fn() -> F,
    ) -> Result<Printed> {
        let reader = Recipient {
            budget: self.sending.clone(),
            caller: caller.clone(),
            rewrite: None,
            may_refuse: true,
            copies: 1,
        };
        let read = async |permit: &mut Permit| {
            // `make` may wait for a permit of its own, so none may be held meanwhile.
            permit.shrink_to(0);
            let text = make().await?;
            permit.charge(text.len()).map(|()| text)
        };
        let (text, permit) = reader.load(read).await?;
        let mut text = vec![permit.attach(text.into())];
        Ok(Printed(if text.is_large() {
            Text::InPieces(self.outgoing.send(text).boxed())
        } else {
            Text::Whole(text.remove(0))
        }))
    }
}

impl Printed {
    /// For a text whose length has a fixed bound of a few kilobytes, and so needs no budget.
    pub fn short(text: Vec<u8>) -> Self {
        Self(Text::Whole(text.into()))
    }

    /// Its bytes, if it is small. Otherwise its pieces.
    pub(super) fn into_whole(self) -> Result<Bytes, BoxStream<'static, Result<Bytes>>> {
        match self.0 {
            Text::Whole(bytes) => Ok(bytes),
            Text::InPieces(pieces) => Err(pieces),
        }
    }
}

#[cfg(feature = "mcp")]
impl Printed {
    /// The same text with `start` before it and `end` after it.
    pub fn between(self, start: &'static str, end: &'static str) -> Self {
        let piece = |text: &'static str| stream::once(ready(Ok(Bytes::from(text))));
        Self(match self.0 {
            Text::Whole(bytes) => {
                Text::Whole([start.as_bytes(), &bytes, end.as_bytes()].concat().into())
            }
            Text::InPieces(pieces) => {
                Text::InPieces(piece(start).chain(pieces).chain(piece(end)).boxed())
            }
        })
    }

    /// The `texts` in a row, each sent when it comes.
    pub fn joined(texts: impl futures_util::Stream<Item = Self> + Send + 'static) -> Self {
        let pieces = texts.flat_map(|text| match text.0 {
            Text::Whole(bytes) => stream::once(ready(Ok(bytes))).left_stream(),
            Text::InPieces(pieces) => pieces.right_stream(),
        });
        Self(Text::InPieces(pieces.boxed()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;
    use crate::budget::SMALL_BYTES;

    const MIB: usize = 1 << 20;

    fn composer() -> Composer {
        let write_timeout = Duration::from_secs(30);
        Composer::new(
            Budget::new(4 * MIB, SMALL_BYTES, "full"),
            Outgoing { write_timeout },
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_text_counts_until_its_reader_is_given_up_on() {
        let (composer, ann, bob) = (composer(), "ann".into(), "bob".into());
        let make = || std::future::ready(Ok(vec![b' '; 2 * MIB]));
        let _unread = composer.print(&ann, make).await.unwrap();
        assert_eq!(composer.sending.taken(), 2 * MIB);
        assert!(composer.print(&bob, make).now_or_never().unwrap().is_ok());
        // The first wait ends before the write timeout does, and the second after it.
        let refused = composer.print(&ann, make).await.err().unwrap();
        assert_eq!(refused.message, "full");
        assert!(composer.print(&ann, make).await.is_ok());
    }

    #[tokio::test]
    async fn a_callers_large_conversions_take_turns_and_hold_up_no_one_else() {
        let (composer, ann, bob) = (composer(), "ann".into(), "bob".into());
        let can_start = |caller, bytes| {
            composer
                .convert(caller, bytes, || ())
                .now_or_never()
                .is_some()
        };
        let meanwhile = || {
            [
                can_start(&ann, MIB),
                can_start(&ann, 100),
                can_start(&bob, MIB),
            ]
        };
        assert_eq!(
            composer.convert(&ann, MIB, meanwhile).await,
            [false, true, true]
        );
        assert!(can_start(&ann, MIB));
    }
}
