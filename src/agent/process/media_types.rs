//! From a file's extension to its usual media type, and back.

use std::path::Path;

const TEXT: &str = "text/plain";
const BYTES: &str = "application/octet-stream";

/// Subtypes of `application` that are text, apart from those that end in `+json` or `+xml`.
const TEXT_FORMATS: &[&str] = &[
    "javascript",
    "json",
    "postscript",
    "rtf",
    "sql",
    "toml",
    "x-sh",
    "x-sql",
    "x-subrip",
    "x-tex",
    "xml",
    "yaml",
];

/// Where the registry has several extensions or none, and the subtype is not the usual one.
const USUAL_EXTENSIONS: &[(&str, &str)] = &[
    ("application/gzip", "gz"),
    ("application/msword", "doc"),
    ("application/postscript", "ps"),
    ("application/vnd.ms-excel", "xls"),
    ("application/vnd.ms-powerpoint", "ppt"),
    ("application/x-ndjson", "jsonl"),
    ("application/yaml", "yaml"),
    ("audio/mp4", "m4a"),
    ("audio/mpeg", "mp3"),
    ("audio/webm", "webm"),
    ("audio/x-wav", "wav"),
    ("image/jpeg", "jpg"),
    ("image/jpg", "jpg"),
    ("text/javascript", "js"),
    ("text/markdown", "md"),
    ("text/plain", "txt"),
    ("text/x-python", "py"),
    ("video/quicktime", "mov"),
];

/// The content has the last word: `main.ts` is no video, and `core.log` with NULs in it is no text.
pub fn of_file(path: &Path, is_text: bool) -> &'static str {
    let guess = match mime_guess::from_path(path).first_raw() {
        // The registered name is newer than the table.
        Some("text/x-yaml") => Some("application/yaml"),
        guess => guess,
    };
    match guess {
        Some(guess) if is_text && is_text_format(guess) => guess,
        _ if is_text => TEXT,
        None | Some(TEXT) => BYTES,
        Some(guess) => guess,
    }
}

/// A PDF may be all ASCII, and is still no text to show.
pub fn is_never_text(path: &Path) -> bool {
    mime_guess::from_path(path).first_raw() == Some("application/pdf")
}

fn is_text_format(media_type: &str) -> bool {
    let (kind, subtype) = media_type.split_once('/').unwrap_or_default();
    kind == "text"
        || subtype.ends_with("+json")
        || subtype.ends_with("+xml")
        || TEXT_FORMATS.contains(&subtype)
}

/// Case and parameters do not count.
pub fn extension(media_type: &str) -> Option<&'static str> {
    let essence = media_type.split(';').next()?.trim().to_ascii_lowercase();
    if let Some((_, usual)) = USUAL_EXTENSIONS.iter().find(|(name, _)| *name == essence) {
        return Some(usual);
    }
    if essence == BYTES || essence.contains('*') {
        return None;
    }
    let known = mime_guess::get_mime_extensions_str(&essence)?;
    let subtype = essence.split(['/', '+']).nth(1)?.trim_start_matches("x-");
    let like_subtype = known.iter().find(|extension| **extension == subtype);
    like_subtype.or(known.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_files_go_to_their_type_and_back() {
        let binary =
            "png jpg gif webp tiff pdf docx xlsx pptx doc xls zip gz tar mp3 wav ogg mp4 mov webm";
        let text = "txt html csv md json xml svg yaml css js ics";
        for (extensions, is_text) in [(binary, false), (text, true)] {
            for usual in extensions.split(' ') {
                let media_type = of_file(&Path::new("a").with_extension(usual), is_text);
                assert_eq!(extension(media_type), Some(usual), "{media_type}");
            }
        }
    }

    #[test]
    fn a_name_that_the_content_belies_is_not_believed() {
        assert_eq!(of_file(Path::new("main.ts"), true), TEXT);
        assert_eq!(of_file(Path::new("a.txt"), false), BYTES);
        assert_eq!(of_file(Path::new("A.PNG"), false), "image/png");
        assert_eq!(extension(" Image/PNG; q=1"), Some("png"));
        for vague in ["", "*/*", "image/*", BYTES, "a/../b"] {
            assert_eq!(extension(vague), None);
        }
    }
}
