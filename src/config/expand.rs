//! `~/` and `${NAME}` in the TOML file, where no shell has seen to them.

use super::options::{Key, Shape};

/// Why a value cannot be expanded. No message quotes the value, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExpandError {
    #[error("the variable {0} is not set, or is not UTF-8; set it, or write $${{ for a plain ${{")]
    Unset(String),
    #[error("a variable is written as ${{NAME}}; write $${{ for a plain ${{")]
    Malformed,
}

/// One item of the option `key`. What a variable holds is not expanded again.
pub fn expand(
    key: Key,
    item: &str,
    mut variable: impl FnMut(&str) -> Option<String>,
) -> Result<String, ExpandError> {
    let value_at = match key.spec().shape {
        Shape::Pairs(_) => item.find('=').map_or(0, |at| at + 1),
        _ if key == Key::Store && item.starts_with("sqlite://") => "sqlite://".len(),
        _ if key == Key::Store && item.starts_with("sqlite:") => "sqlite:".len(),
        _ => 0,
    };
    let mut look_up =
        |name: &str| variable(name).ok_or_else(|| ExpandError::Unset(name.to_owned()));
    let (start, mut rest) = item.split_at(value_at);
    let mut expanded = start.to_owned();
    if rest == "~" || rest.starts_with("~/") {
        expanded += &look_up("HOME")?;
        rest = &rest[1..];
    }
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let named = after.split_once('}').filter(|(name, _)| is_name(name));
        let (name, after) = named.ok_or(ExpandError::Malformed)?;
        expanded.extend([before, &look_up(name)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn home_and_variables_are_expanded_once() {
        let variable = |name: &str| match name {
            "HOME" => Some("/home/ann".to_owned()),
            "ODD" => Some("~/${HOME}".to_owned()),
            _ => None,
        };
        for (key, item, expected) in [
            (Key::Store, "sqlite:~/t.db", Ok("sqlite:/home/ann/t.db")),
            (Key::Tokens, "a/~/b", Ok("a/~/b")),
            (Key::Tokens, "~ann/b", Ok("~ann/b")),
            (Key::Env, "K=~/a:${HOME}", Ok("K=/home/ann/a:/home/ann")),
            (Key::Env, "K=${ODD}", Ok("K=~/${HOME}")),
            (Key::Env, "K=$${HOME} $HOME $$", Ok("K=${HOME} $HOME $$")),
            (Key::Env, "K=${NO}", Err(ExpandError::Unset("NO".into()))),
            (Key::Env, "K=${HOME", Err(ExpandError::Malformed)),
            (Key::Env, "K=${HOME:-x}", Err(ExpandError::Malformed)),
        ] {
            assert_eq!(expand(key, item, variable), expected.map(str::to_owned));
        }
    }
}
