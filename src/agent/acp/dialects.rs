//! What ACP leaves open, and how the known agents fill it.

use serde_json::Value;

/// Variables that would lead an agent out of the HOME that it is given.
pub const HOME_VARIABLES: &[&str] = &["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"];

/// These make an agent ask before it acts, where none of its modes does.
pub const ASKING_VARIABLES: &[(&str, &str)] =
    &[("OPENCODE_PERMISSION", r#"{"bash":"ask","edit":"ask"}"#)];

/// The ids of modes that ask before they change anything, the surest first.
const ASKING_MODES: &[&str] = &["ask", "manual", "approve", "read-only", "default"];
/// How another such mode describes itself.
const ASKING_WORDS: &[&str] = &[
    "always ask",
    "ask before",
    "asks before",
    "ask for",
    "request permission",
    "require approval",
    "requires approval",
];
const LAX_WORDS: &[&str] = &[
    "never",
    "not ask",
    "n't ask",
    "only ask",
    "without",
    "automatically",
    "auto-",
    "bypass",
];

/// How an error says that a session is gone for good.
const GONE_WORDS: &[&str] = &[
    "not found",
    "no such",
    "not exist",
    "unknown session",
    "invalid session",
    "no previous session",
    "no rollout",
    "no conversation",
];

/// Of a session's modes, as ids with their descriptions, the one that asks most.
pub fn asking_mode<'a>(modes: &[(&'a str, &str)]) -> Option<&'a str> {
    let asking = || {
        modes
            .iter()
            .filter(|(_, description)| !says(description, LAX_WORDS))
    };
    let known = ASKING_MODES
        .iter()
        .find_map(|known| asking().find(|(id, _)| id == known));
    let described = || asking().find(|(_, description)| says(description, ASKING_WORDS));
    known.or_else(described).map(|(id, _)| *id)
}

/// Whether the mode with this id is known to ask before it changes anything.
pub fn is_asking_mode(id: &str) -> bool {
    ASKING_MODES.contains(&id)
}

/// Whether one of the `authMethods` takes its secret from the environment.
pub fn needs_no_person(method: &Value) -> bool {
    let names_a_key = |field: &str| {
        let name = method[field].as_str().unwrap_or_default();
        says(&name.replace(['-', '_', ' '], ""), &["apikey"])
    };
    match method["type"].as_str() {
        Some("env_var") => true,
        Some("terminal") => false,
        _ => names_a_key("id") || names_a_key("name") || method["_meta"]["api-key"].is_object(),
    }
}

/// Whether the agent that answered `initialize` so stores this variable's key in its HOME, and then uses only that copy.
pub fn stores_key(agent: &Value, variable: &str) -> bool {
    let name = agent["agentInfo"]["name"].as_str().unwrap_or_default();
    says(name, &["codex"]) && ["CODEX_API_KEY", "OPENAI_API_KEY"].contains(&variable)
}

pub fn says_session_is_gone(error: &str) -> bool {
    says(error, GONE_WORDS)
}

/// Whether the `_meta` of an update or a response says that the turn has failed, or works again. Most say neither.
pub fn marks_failure(meta: &Value) -> Option<bool> {
    // An agent puts its fields at the top, or under its own name.
    let mut places = [meta].into_iter().chain(meta.as_object()?.values());
    places.find_map(
        |place| match (place["threadStatus"]["type"].as_str(), &place["error"]) {
            (Some("systemError"), _) => Some(true),
            (Some("active"), _) => Some(false),
            (_, Value::Null | Value::Bool(false)) => (place["isError"] == true).then_some(true),
            (_, error) => Some(error["willRetry"] != true),
        },
    )
}

/// What JavaScript takes for a space. The known agents split a prompt into words by that.
pub fn is_space(c: char) -> bool {
    (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}'
}

fn says(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}
