//! The revisions of MCP, and the session ids that carry what an old one's handshake has settled.

use serde_json::Value;

pub const SESSION_HEADER: &str = "mcp-session-id";
/// Ends the id of a session whose client can show a form.
const FORMS_MARK: &str = "-forms";

/// In the order of their dates. All but the last have a handshake, and are called old.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Revision {
    March2025,
    June2025,
    November2025,
    July2026,
}

impl Revision {
    pub const NEWEST_FIRST: [Self; 4] = [
        Self::July2026,
        Self::November2025,
        Self::June2025,
        Self::March2025,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::March2025 => "2025-03-26",
            Self::June2025 => "2025-06-18",
            Self::November2025 => "2025-11-25",
            Self::July2026 => "2026-07-28",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NEWEST_FIRST
            .into_iter()
            .find(|one| one.name() == name)
    }

    /// For a request that names no revision. With no session either, the specification assumes the oldest.
    pub fn of_session(session: Option<&str>) -> Self {
        let is_in_id = |one: &Self| session.is_some_and(|id| id.contains(one.name()));
        let settled = Self::NEWEST_FIRST[1..].iter().copied().find(is_in_id);
        settled.unwrap_or(Self::March2025)
    }

    pub fn is_new(self) -> bool {
        self == Self::July2026
    }

    pub fn has_batches(self) -> bool {
        self == Self::March2025
    }

    /// Whether a result may have a block of the type `resource_link`.
    pub fn has_links(self) -> bool {
        self >= Self::June2025
    }

    /// Whether a form's choices take their labels from `oneOf`, and no longer from `enumNames`.
    pub fn has_titled_choices(self) -> bool {
        self >= Self::November2025
    }
}

/// The id of a session in `revision`, whose client has these capabilities.
pub fn new_session(revision: Revision, capabilities: &Value) -> String {
    let has_forms = revision >= Revision::June2025 && declares_forms(capabilities);
    let mark = if has_forms { FORMS_MARK } else { "" };
    let random = uuid::Uuid::new_v4().simple();
    format!("{random}-{}{mark}", revision.name())
}

pub fn session_has_forms(session: &str) -> bool {
    session.ends_with(FORMS_MARK)
}

/// A client that names no mode of elicitation has forms.
pub fn declares_forms(capabilities: &Value) -> bool {
    let modes = &capabilities["elicitation"];
    modes.is_object() && (modes["form"].is_object() || modes["url"].is_null())
}
