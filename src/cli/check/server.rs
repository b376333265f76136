//! The summary's lines on the server itself.

use std::path::Path;
use std::time::Duration;

use super::section::{Section, list};
use crate::agent::process::os::real_path;
use crate::api::auth::{AuthSettings, KeySource};
use crate::config::without_secrets;
use crate::server::Settings;
use crate::store::Location;

pub fn describe(settings: &Settings) -> Section {
    let tls = if settings.tls.is_some() {
        "with"
    } else {
        "without"
    };
    let mut section = Section::of("listens on", format!("{}, {tls} TLS", settings.listen));
    section.add("public URL", list(&settings.public_url));
    section.add("callers", callers(settings));
    section.add("operators", list(&settings.operators));
    section.add("store", store(settings));
    section
}

/// Whether callers have names, which they have only with authentication.
pub fn names_callers(settings: &Settings) -> bool {
    !credentials(&settings.auth).is_empty()
}

fn callers(settings: &Settings) -> String {
    if names_callers(settings) {
        let credentials = credentials(&settings.auth);
        return format!("need {credentials}; each sees only its own tasks");
    }
    match settings.policy.lists_need_context {
        true => {
            "need no credential; whoever has the id of a task or of its context can read the task"
        }
        false => "need no credential; each can list and read every task",
    }
    .to_owned()
}

/// What a caller must present. Empty if there is no authentication.
fn credentials(auth: &AuthSettings) -> String {
    let shown = |path: &Path| real_path(path).display().to_string();
    let token = (auth.tokens.as_ref()).map(|file| format!("a token from {}", shown(&file.path)));
    let jwt = auth.jwt.as_ref().map(|jwt| {
        let keys = match &jwt.source {
            KeySource::File(path) => shown(path),
            KeySource::Url(url) => without_secrets(url.as_str()),
        };
        format!(
            "a JWT from {} for {} (keys: {keys})",
            jwt.issuer, jwt.audience
        )
    });
    let bearer = Vec::from_iter(token.into_iter().chain(jwt)).join(" or ");
    match (auth.client_certificates, bearer.is_empty()) {
        (true, true) => "a client certificate".to_owned(),
        (true, false) => format!("a client certificate, and {bearer}"),
        (false, _) => bearer,
    }
}

fn store(settings: &Settings) -> String {
    let place = match &settings.store {
        Location::Memory => "memory, so a restart loses all tasks".to_owned(),
        Location::Sqlite(path) => format!("sqlite:{}", path.display()),
        Location::Postgres(url) => without_secrets(url),
    };
    let retain = Duration::from_micros(settings.policy.retain.unsigned_abs());
    // `humantime` writes "1day", with no space before the units that are whole words.
    let retain = ["year", "month", "day"].into_iter().fold(
        humantime::format_duration(retain).to_string(),
        |text, unit| text.replace(unit, &format!(" {unit}")),
    );
    format!("{place}; finished tasks are kept for up to {retain}")
}
