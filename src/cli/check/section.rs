//! The layout of the summary.

use std::fmt::{self, Display};

/// Lines that each have a label and a text.
#[derive(Default, PartialEq)]
pub struct Section(Vec<(&'static str, String)>);

impl Section {
    pub fn of(label: &'static str, text: impl Display) -> Self {
        Self(vec![(label, text.to_string())])
    }

    /// An empty text adds no line.
    pub fn add(&mut self, label: &'static str, text: impl Display) {
        let text = text.to_string();
        if !text.is_empty() {
            self.0.push((label, text));
        }
    }
}

impl Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (label, text) in &self.0 {
            write!(formatter, "  {label:<10} ")?;
            // A script in a command may have several lines, and must not look like further rows.
            for character in text.chars() {
                match character.is_control() {
                    true => write!(formatter, "{}", character.escape_default())?,
                    false => write!(formatter, "{character}")?,
                }
            }
            writeln!(formatter)?;
        }
        Ok(())
    }
}

/// The items with commas between them, each only once.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut distinct = Vec::new();
    for item in items.into_iter().map(|item| item.to_string()) {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct.join(", ")
}
