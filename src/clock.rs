//! Wall-clock time as the pure core and the stores count it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::task::Micros;

pub fn now() -> Micros {
    micros(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

pub fn micros(duration: Duration) -> Micros {
    Micros::try_from(duration.as_micros()).unwrap_or(Micros::MAX)
}

pub fn until(time: Micros) -> Duration {
    Duration::from_micros(time.saturating_sub(now()).max(0).unsigned_abs())
}
