//! What `a2ad check` prints for settings that have no fault.
//!
//! The summary is made from the [`Settings`] that a server would run with, and never from the options' text. So it
//! shows the defaults that one option turns on for another.

mod agent;
mod command;
mod program;
mod section;
mod server;

use std::sync::Arc;

use self::section::Section;
use super::health;
use crate::api::card::Address;
use crate::config::Config;
use crate::context_folders;
use crate::server::Settings;

/// A few lines for the server, and a few for each agent.
pub fn summary(mut settings: Settings) -> String {
    // A server does the same as it starts.
    let roots = Arc::new(context_folders::roots(&settings.agents));
    context_folders::hide_roots(&mut settings.agents, &roots);

    let mut text = format!("Server\n{}", server::describe(&settings));
    let mut earlier: Vec<(&str, Section)> = Vec::new();
    for agent in &settings.agents {
        text += &format!(
            "\nAgent {}\n{}",
            agent.name,
            agent::describe(agent, &settings)
        );
        let Some(processes) = agent::processes(agent, &settings) else {
            continue;
        };
        // Most agents of a large file have the same sandbox. Saying so in one line lets the others stand out.
        if let Some((name, _)) = earlier.iter().find(|(_, other)| *other == processes) {
            text += &Section::of("the rest", format!("as for {name}")).to_string();
        } else {
            text += &processes.to_string();
            earlier.push((&agent.name, processes));
        }
    }
    text + "\nThe settings are valid. Add --full to see every setting, and the cards.\n"
}

/// Every option in force with its source, and the cards.
pub fn full(config: &Config) -> Result<String, Box<dyn std::error::Error>> {
    let settings = &config.settings;
    let publisher = settings.publisher()?;
    let address = Address::new(None, health::reachable(settings.listen), false);
    let mut text = config.report.clone();
    for agent in &settings.agents {
        for (title, card) in [
            ("card", Some(&agent.card)),
            ("extended card", agent.extended_card.as_ref()),
        ] {
            let Some(card) = card else { continue };
            let reader = publisher.reader(&agent.name, &address);
            let card = publisher.json(publisher.draft(&agent.name, card, reader)?)?;
            text += &format!("\n# The {title} of {}\n{card:#}\n", agent.name);
        }
    }
    Ok(text)
}
