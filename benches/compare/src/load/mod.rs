//! a2ad under load. Each case prints its findings, and fails if one of them does not hold.

pub mod big_requests;
pub mod idle;
mod mix;
pub mod overload;
pub mod proxy;
pub mod soak;
pub mod tree;

use anyhow::{Result, ensure};

/// Lets a case report all its properties before it fails on any.
#[derive(Default)]
struct Findings {
    broken: usize,
}

impl Findings {
    fn require(&mut self, holds: bool, finding: String) {
        println!("- {}: {finding}", if holds { "ok" } else { "**FAILED**" });
        self.broken += usize::from(!holds);
    }

    fn conclude(self) -> Result<()> {
        ensure!(
            self.broken == 0,
            "{} of the properties did not hold",
            self.broken
        );
        Ok(())
    }
}
