//! Which agents the turns on this server may call. A turn keeps the `--may-call` that it began with, so after a reload
//! that is more than the settings say.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::agent::AgentSettings;
use crate::engine::RegisteredAgent;

/// The agents that may call others, under all the settings that are served or that a turn still holds.
#[derive(Default)]
pub struct CallGraph(Mutex<Vec<Caller>>);

struct Caller {
    agent: Weak<RegisteredAgent>,
    /// Whether its turns take up the slots that new tasks wait for.
    holds_slots: bool,
}

/// A turn cannot give up its place in a serial context, as it can its slot.
#[derive(Debug, thiserror::Error)]
#[error(
    "the new `may-call` leads back to {0}, which has serial contexts and running turns that still follow the old `may-call`, \
     so they could wait for each other forever; reload again when those turns have ended"
)]
pub struct CircleInUse(Arc<str>);

type Edges<'a> = HashMap<&'a Arc<str>, HashSet<&'a Arc<str>>>;

impl CallGraph {
    pub fn add(&self, agents: Vec<Arc<RegisteredAgent>>) {
        let mut callers = self.0.lock();
        callers.retain(|caller| caller.agent.strong_count() > 0);
        for agent in agents {
            if !agent.settings.may_call.is_empty() {
                let (agent, holds_slots) = (Arc::downgrade(&agent), true);
                callers.push(Caller { agent, holds_slots });
            }
        }
    }

    /// The names of all the agents that a turn may call.
    pub fn callees(&self) -> Vec<Arc<str>> {
        let callers = self.0.lock();
        let alive = callers.iter().filter_map(|caller| caller.agent.upgrade());
        alive
            .flat_map(|agent| agent.settings.may_call.clone())
            .collect()
    }

    /// The settings allow no circle, but old and `new` ones together can make one. Two turns could then each wait for
    /// the other's slot. This gives the agents whose running turns must stop counting, so that they cannot.
    pub fn break_circles(&self, new: &[AgentSettings]) -> Result<HashSet<Arc<str>>, CircleInUse> {
        let mut callers = self.0.lock();
        let counted = callers.iter().filter(|caller| caller.holds_slots);
        let old: Vec<_> = counted.filter_map(|one| one.agent.upgrade()).collect();
        let mut edges = Edges::new();
        for agent in old.iter().map(|agent| &agent.settings).chain(new) {
            let callees = edges.entry(&agent.name).or_default();
            callees.extend(&agent.may_call);
        }
        let mut uncounted = HashSet::new();
        for agent in new {
            let mut dropped = edges[&agent.name].iter();
            if dropped.any(|to| !agent.may_call.contains(to) && leads_to(&edges, to, &agent.name)) {
                uncounted.insert(agent.name.clone());
            }
        }
        for agent in old.iter().filter(|agent| agent.settings.serial_contexts) {
            if agent.is_busy() && uncounted.contains(&agent.settings.name) {
                return Err(CircleInUse(agent.settings.name.clone()));
            }
        }
        for caller in callers.iter_mut() {
            if let Some(agent) = caller.agent.upgrade() {
                caller.holds_slots &= !uncounted.contains(&agent.settings.name);
            }
        }
        Ok(uncounted)
    }
}

fn leads_to<'a>(edges: &Edges<'a>, from: &'a Arc<str>, goal: &Arc<str>) -> bool {
    let (mut seen, mut to_visit) = (HashSet::from([from]), vec![from]);
    while let Some(agent) = to_visit.pop() {
        let callees = edges.get(agent).into_iter().flatten().copied();
        to_visit.extend(callees.filter(|callee| seen.insert(callee)));
    }
    seen.contains(goal)
}
