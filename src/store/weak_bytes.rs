//! A reference to bytes that does not keep them in memory.

use std::sync::{Arc, Weak};

use bytes::Bytes;

pub enum WeakBytes {
    /// The reference holds these after all.
    Kept(Bytes),
    Shared(Weak<Bytes>),
}

/// What the strong references point to.
struct Owner(Arc<Bytes>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl WeakBytes {
    /// Gives `bytes` back, with a reference that lasts as long as any slice of them does. That takes two allocations,
    /// so fewer than `min_len` bytes are simply kept.
    pub fn share(bytes: Bytes, min_len: usize) -> (Bytes, Self) {
        if bytes.len() < min_len {
            return (bytes.clone(), Self::Kept(bytes));
        }
        let shared = Arc::new(bytes);
        let weak = Self::Shared(Arc::downgrade(&shared));
        (Bytes::from_owner(Owner(shared)), weak)
    }

    pub fn upgrade(&self) -> Option<Bytes> {
        match self {
            Self::Kept(bytes) => Some(bytes.clone()),
            Self::Shared(weak) => Some(Bytes::from_owner(Owner(weak.upgrade()?))),
        }
    }
}
