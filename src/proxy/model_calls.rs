//! The requests that only call a model, or ask which there are.
//!
//! All callers share a model key's account. Its files, batches and stored answers must stay out of their reach, and
//! vendors keep adding such things, so this lists what is allowed.

use http::Method;

/// The steps that vendors put before their APIs, beside a version.
const PREFIXES: &[&str] = &[
    "anthropic",
    "api",
    "apps",
    "beta",
    "coding",
    "compatible-mode",
    "go",
    "openai",
    "zen",
];
/// Google puts these after a model's name and a colon.
const VERBS: &[&str] = &[
    "batchEmbedContents",
    "countTokens",
    "embedContent",
    "generateContent",
    "rawPredict",
    "streamGenerateContent",
    "streamRawPredict",
];

/// `base` is the path of the vendor's base URL, which may be a gateway's.
pub fn includes(method: &Method, path: &str, base: &str) -> bool {
    let below_base = path.strip_prefix(base.trim_end_matches('/'));
    let path = below_base
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(path);
    // A server may decode or tidy anything else into another path.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.:@".contains(c);
    if !path.chars().all(is_plain) || path.contains("..") {
        return false;
    }
    let is_version = |step: &str| matches!(step.as_bytes(), [b'v', b'0'..=b'9', ..]);
    let steps = path.split('/').filter(|step| !step.is_empty());
    let steps =
        Vec::from_iter(steps.skip_while(|step| is_version(step) || PREFIXES.contains(step)));
    let call = match &steps[..] {
        ["projects", _, "locations", _, "publishers", _, rest @ ..]
        | ["publishers", _, rest @ ..] => rest,
        all => all,
    };
    match (method.as_str(), call) {
        // A WebSocket for responses begins with a GET.
        ("GET", ["models", ..] | ["responses"]) => true,
        ("POST", ["models", model]) => model
            .split_once(':')
            .is_some_and(|(_, verb)| VERBS.contains(&verb)),
        ("POST", call) => matches!(
            call,
            ["completions" | "embeddings" | "messages" | "moderations" | "responses"]
                | ["chat" | "fim", "completions"]
                | ["messages", "count_tokens"]
                | ["responses", "compact" | "input_tokens"]
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(request: &str) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        includes(&method.parse().unwrap(), path, "/gateway/team/")
    }

    #[test]
    fn each_vendors_calls_are_allowed() {
        for request in [
            "POST /v1/messages",
            "POST /gateway/team/v1/messages/count_tokens",
            "POST /chat/completions",
            "POST /openai/v1/chat/completions",
            "POST /compatible-mode/v1/chat/completions",
            "GET /v1/responses",
            "GET /api/v1/models",
            "POST /v1beta/models/gemini-2.5-pro:streamGenerateContent",
            "POST /v1beta1/projects/p/locations/global/publishers/google/models/m:countTokens",
        ] {
            assert!(allows(request), "{request}");
        }
    }

    #[test]
    fn nothing_of_the_account_is() {
        for request in [
            "GET /v1/files",
            "GET /v1/responses/resp_1",
            "GET /v1/chat/completions",
            "POST /v1/messages/batches",
            "POST /v1/threads/1/messages",
            "POST /v1/not-invented-yet",
            "DELETE /v1/models/tuned",
            "POST /v1beta/models/m:batchGenerateContent",
            "GET /v1/models/../files",
            "GET /v1/models/%2e%2e/files",
            "POST /gateway/other/v1/messages",
        ] {
            assert!(!allows(request), "{request}");
        }
    }
}
