//! A key, and how it takes its placeholder's place in a request.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use parking_lot::Mutex;

use super::{Target, model_calls};
use crate::text_file;

const MAX_VALUE_BYTES: usize = 16 * 1024;
/// The headers in which models take a key. An API may quote any other in an error.
const KEY_HEADERS: &[&str] = &["api-key", "authorization", "x-api-key", "x-goog-api-key"];

#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    /// The agent's variable.
    pub name: String,
    pub targets: Vec<Target>,
    pub source: Source,
    /// No option names it, so it serves only to call a model.
    pub is_model_key: bool,
    /// The path of a model key's base URL, if it has one.
    pub base_path: String,
}

impl Secret {
    pub(super) fn serves(&self, method: &Method, path: &str) -> bool {
        !self.is_model_key || model_calls::includes(method, path, &self.base_path)
    }

    /// Gives what the headers have gained, in each form, and so nothing if they had no placeholder.
    pub(super) fn put_in(
        &self,
        headers: &mut HeaderMap,
        placeholder: &str,
        value: &str,
    ) -> Vec<String> {
        let takes_it =
            |name: &HeaderName| !self.is_model_key || KEY_HEADERS.contains(&name.as_str());
        let mut forms = Vec::new();
        for (_, header) in headers.iter_mut().filter(|(name, _)| takes_it(name)) {
            let text = header.to_str().unwrap_or_default();
            let (filled, form) = match basic_credentials(text) {
                Some(plain) if plain.contains(placeholder) => {
                    let encoded = BASE64_STANDARD.encode(plain.replacen(placeholder, value, 1));
                    (format!("Basic {encoded}"), encoded)
                }
                _ if text.contains(placeholder) => {
                    (text.replacen(placeholder, value, 1), value.to_owned())
                }
                _ => continue,
            };
            if let Ok(filled) = HeaderValue::try_from(filled) {
                *header = filled;
                header.set_sensitive(true);
                forms.push(form);
            }
        }
        forms
    }
}

/// git, pip and `curl -u` send a token so.
fn basic_credentials(header: &str) -> Option<String> {
    let (scheme, encoded) = header.split_once(' ')?;
    let encoded = scheme.eq_ignore_ascii_case("basic").then_some(encoded)?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()
}

/// Where a secret's value comes from.
#[derive(Clone)]
pub struct Source {
    file: Option<PathBuf>,
    latest: Arc<Mutex<Latest>>,
}

struct Latest {
    value: Arc<str>,
    /// The file has given no value since, and the log has said so.
    is_stale: bool,
}

impl Source {
    /// No error quotes the value.
    pub fn of_text(text: &str) -> Result<Self, String> {
        Ok(Self::new(None, checked(text)?))
    }

    pub fn of_file(path: PathBuf) -> Result<Self, String> {
        let value = read(&path)?;
        Ok(Self::new(Some(path), value))
    }

    fn new(file: Option<PathBuf>, value: Arc<str>) -> Self {
        let is_stale = false;
        let latest = Arc::new(Mutex::new(Latest { value, is_stale }));
        Self { file, latest }
    }

    /// Reading so small a file costs little more than asking whether it has changed, and misses no change.
    /// While it is gone or empty, as in the middle of a rotation, the last value holds.
    pub fn value(&self) -> Arc<str> {
        let mut latest = self.latest.lock();
        match self.file.as_deref().map(read) {
            Some(Ok(value)) => (latest.value, latest.is_stale) = (value, false),
            Some(Err(problem)) if !latest.is_stale => {
                tracing::warn!(
                    "a secret keeps its last value, because its file cannot be used: {problem}"
                );
                latest.is_stale = true;
            }
            _ => {}
        }
        latest.value.clone()
    }
}

fn read(path: &std::path::Path) -> Result<Arc<str>, String> {
    let text = text_file::read(path).map_err(|error| error.to_string())?;
    checked(&text).map_err(|problem| format!("{}: {problem}", path.display()))
}

fn checked(text: &str) -> Result<Arc<str>, String> {
    let value = text.trim();
    if value.is_empty() || value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
        return Err("the value must be one line, of 1 byte to 16 KiB".to_owned());
    }
    Ok(value.into())
}

/// A new value in the same file is no change to the agent, so a reload keeps its processes.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file && (self.file.is_some() || self.value() == other.value())
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("***")
    }
}
