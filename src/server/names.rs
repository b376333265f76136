//! Keeps an agent whose name was never given with the tasks that are stored for it.

use std::sync::Arc;

use crate::agent::{AgentSettings, Naming};

/// The store has tasks, and none of them would be found.
#[derive(Debug, thiserror::Error)]
#[error(
    "the store has tasks only of other agents than {name:?}, which is the name that the command gives; \
     keep them with {}, or start afresh beside them with --name {name}",
    .stored.iter().map(|name| format!("--name {name}")).collect::<Vec<_>>().join(" or ")
)]
pub struct OtherNames {
    name: Arc<str>,
    stored: Vec<Arc<str>>,
}

/// `stored` are the agents that have tasks in the store.
pub fn settle(agent: &mut AgentSettings, stored: &[Arc<str>]) -> Result<(), OtherNames> {
    let Naming::Derived {
        program_name,
        program_cards,
    } = agent.naming.clone()
    else {
        return Ok(());
    };
    if stored.is_empty() || stored.contains(&agent.name) {
        return Ok(());
    }
    if !stored.contains(&program_name) {
        return Err(OtherNames {
            name: agent.name.clone(),
            stored: stored.to_vec(),
        });
    }
    if let Some(program) = agent.kind.program_mut() {
        program.agent = program_name.clone();
    }
    agent.name = program_name;
    (agent.card, agent.extended_card) = *program_cards;
    Ok(())
}
