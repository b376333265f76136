//! What the proxy has refused of late, for operators to see in the console.
//!
//! A process may serve many tasks, so a refusal is noted by its agent and its time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock;

const MAX_KEPT: usize = 1024;
const MAX_SENTENCE_CHARS: usize = 500;

static RECENT: Mutex<VecDeque<Refusal>> = Mutex::new(VecDeque::new());

struct Refusal {
    agent: Arc<str>,
    /// In microseconds, as the clock gives them.
    at: i64,
    sentence: String,
}

pub(super) fn note(agent: &Arc<str>, sentence: &str) {
    let refusal = Refusal {
        agent: agent.clone(),
        at: clock::now(),
        sentence: format!("{sentence:.MAX_SENTENCE_CHARS$}"),
    };
    let mut recent = RECENT.lock();
    if recent.len() == MAX_KEPT {
        recent.pop_front();
    }
    recent.push_back(refusal);
}

/// What the processes of `agent` were refused in that time, each sentence once.
pub fn refusals(agent: &str, during: RangeInclusive<i64>) -> Vec<String> {
    let recent = RECENT.lock();
    let matches = recent
        .iter()
        .filter(|one| *one.agent == *agent && during.contains(&one.at));
    let mut sentences: Vec<_> = matches.map(|one| one.sentence.clone()).collect();
    drop(recent);
    sentences.sort_unstable();
    sentences.dedup();
    sentences
}
