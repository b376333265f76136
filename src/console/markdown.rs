//! Markdown as a tree for the page, which makes elements of it and so never takes a string for markup.

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag};
use serde_json::{Value, json};

/// More than the page shows of one text.
pub const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 24;
/// A text with more elements, or more table cells, stays as it is.
const MAX_NODES: usize = 20_000;
/// So does a text in which a quote or a list item begins further right than this.
const MAX_MARKER_COLUMN: usize = 128;
const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH);

/// A node is a string, or `[TAG, ATTRIBUTE, CHILD...]`. `None` if `text` should stay as it is.
///
/// Any text is valid Markdown, but a log would lose characters by it. So only a text that `is_declared` as such, by its
/// media type or by its reader, is formatted. Another is at most highlighted.
pub fn tree(text: &str, is_declared: bool) -> Option<Value> {
    if most_cells(text) > MAX_NODES || text.split(['\n', '\r']).any(is_nested_too_deeply) {
        return None;
    }
    let events = Parser::new_ext(text, OPTIONS).into_offset_iter();
    let events: Vec<_> = events.take(MAX_NODES + 1).collect();
    if events.len() > MAX_NODES {
        None
    } else if is_declared {
        format(text, events)
    } else if looks_like_markdown(text, &events) {
        Some(highlight(text, events))
    } else {
        None
    }
}

/// Each event, with the bytes that it was made of.
type Events<'a> = Vec<(Event<'a>, std::ops::Range<usize>)>;

/// The parser fills each short row of a table up with cells before it gives its first event, so they are counted first.
fn most_cells(text: &str) -> usize {
    let (mut cells, mut columns) = (0, 0);
    for line in text.lines() {
        if line.trim_matches([' ', '\t']).is_empty() {
            columns = 0;
        }
        for line in line.split('\r') {
            let is_in_rule = |c: char| c.is_whitespace() || "|-:>".contains(c);
            if line.contains('|') && line.contains('-') && line.chars().all(is_in_rule) {
                columns = columns.max(line.matches('|').count() + 1);
            }
            cells += columns;
        }
    }
    cells
}

/// The parser walks through all the open quotes and lists at each line, so thousands of them would take it minutes.
fn is_nested_too_deeply(line: &str) -> bool {
    let (mut rest, mut column) = (line.as_bytes(), 0);
    loop {
        let indent = rest
            .iter()
            .take_while(|byte| matches!(byte, b' ' | b'\t'))
            .count();
        let digits = rest[indent..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let marker = match rest[indent + digits..] {
            [b'>', ..] if digits == 0 => 1,
            [b'-' | b'+' | b'*', b' ' | b'\t', ..] if digits == 0 => 1,
            [b'.' | b')', b' ' | b'\t', ..] if digits > 0 => digits + 1,
            _ => return false,
        };
        let width = |byte: &u8| if *byte == b'\t' { 4 } else { 1 };
        column += rest[..indent].iter().map(width).sum::<usize>() + marker;
        if column > MAX_MARKER_COLUMN {
            return true;
        }
        rest = &rest[indent + marker..];
    }
}

fn format(text: &str, events: Events<'_>) -> Option<Value> {
    let mut open = vec![vec![json!("div"), Value::Null]];
    let mut events = events.into_iter();
    while let Some((event, range)) = events.next() {
        let source = &text[range.clone()];
        let node = match event {
            Event::Start(tag)
                if open.len() < MAX_DEPTH && !is_accidental(&tag, source, &text[..range.start]) =>
            {
                open.push(element(tag).to_vec());
                continue;
            }
            Event::Start(_) => {
                skip_element(&mut events)?;
                source.into()
            }
            Event::End(_) => open.pop()?.into(),
            Event::Text(words) => (*words).into(),
            Event::Code(code) => json!(["code", null, &*code]),
            Event::SoftBreak | Event::HardBreak => "\n".into(),
            Event::Rule => json!(["hr", null]),
            // HTML stays text.
            _ => source.into(),
        };
        open.last_mut()?.push(node);
    }
    open.pop().map(Value::from)
}

/// Styles what is emphasized, linked or code. The strings of this tree, in a row, are exactly `text`.
fn highlight(text: &str, events: Events<'_>) -> Value {
    let (mut nodes, mut done) = (vec![json!("div"), Value::Null], 0);
    for (event, range) in events {
        let source = &text[range.clone()];
        let (name, attribute) = match event {
            _ if range.start < done => continue,
            Event::Start(tag) if is_accidental(&tag, source, &text[..range.start]) => continue,
            Event::Start(Tag::Heading { .. } | Tag::Strong) => ("strong", Value::Null),
            Event::Start(Tag::Emphasis) => ("em", Value::Null),
            Event::Start(Tag::CodeBlock(_) | Tag::Table(_)) => ("pre", Value::Null),
            Event::Start(Tag::Link { dest_url, .. }) if is_web_address(&dest_url) => {
                ("a", json!(&*dest_url))
            }
            Event::Code(_) => ("code", Value::Null),
            _ => continue,
        };
        nodes.push(text[done..range.start].into());
        nodes.push(json!([name, attribute, source]));
        done = range.end;
    }
    nodes.push(text[done..].into());
    nodes.into()
}

fn is_web_address(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}

/// Takes the rest of the element that has just started.
fn skip_element<'a, T>(events: &mut impl Iterator<Item = (Event<'a>, T)>) -> Option<()> {
    let mut depth = 1;
    while depth > 0 {
        match events.next()?.0 {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    Some(())
}

/// Whether it uses something that only Markdown has, and has no columns that another font would bend.
fn looks_like_markdown(text: &str, events: &Events<'_>) -> bool {
    let (mut has_markup, mut is_in_code) = (false, false);
    for (event, range) in events {
        let source = &text[range.clone()];
        match event {
            Event::Start(tag) => {
                is_in_code = matches!(tag, Tag::CodeBlock(_));
                has_markup |=
                    is_markup(tag, source) && !is_accidental(tag, source, &text[..range.start]);
            }
            Event::End(_) => is_in_code = false,
            Event::Text(words)
                if !is_in_code && (words.trim().contains("   ") || words.trim().contains('\t')) =>
            {
                return false;
            }
            _ => {}
        }
    }
    let is_diff = text.lines().any(|line| line.starts_with("@@ ")) && !text.contains("```");
    has_markup && !is_diff
}

/// Such as `__init__`, `2*3*4`, `~/a ~/b`, or a line of dashes under a table's headings.
fn is_accidental(tag: &Tag<'_>, source: &str, before: &str) -> bool {
    match tag {
        Tag::Strong if source.starts_with('_') => !source.contains(' '),
        Tag::Emphasis | Tag::Strong => {
            before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/' || c == '.')
        }
        Tag::Strikethrough => !source.starts_with("~~"),
        _ => false,
    }
}

fn is_markup(tag: &Tag<'_>, source: &str) -> bool {
    match tag {
        Tag::CodeBlock(CodeBlockKind::Fenced(_)) | Tag::Table(_) | Tag::Strong => true,
        Tag::Link { link_type, .. } | Tag::Image { link_type, .. } => {
            *link_type == LinkType::Inline
        }
        // One `#` starts a comment as often as a heading.
        Tag::Heading { .. } => source.starts_with("##"),
        Tag::List(_) => source.trim_end().contains('\n') && !source.starts_with('+'),
        _ => false,
    }
}

fn element(tag: Tag<'_>) -> [Value; 2] {
    let (name, attribute) = match tag {
        Tag::Heading { level, .. } => ("h", json!(level as u8)),
        Tag::List(Some(start)) => ("ol", json!(start)),
        Tag::Link { dest_url, .. } => ("a", json!(&*dest_url)),
        Tag::Image { dest_url, .. } => ("img", json!(&*dest_url)),
        Tag::List(None) => ("ul", Value::Null),
        Tag::Item => ("li", Value::Null),
        Tag::Paragraph | Tag::HtmlBlock => ("p", Value::Null),
        Tag::BlockQuote(_) => ("blockquote", Value::Null),
        Tag::CodeBlock(_) => ("pre", Value::Null),
        Tag::Table(_) => ("table", Value::Null),
        Tag::TableHead => ("thead", Value::Null),
        Tag::TableRow => ("tr", Value::Null),
        Tag::TableCell => ("td", Value::Null),
        Tag::Emphasis => ("em", Value::Null),
        Tag::Strong => ("strong", Value::Null),
        Tag::Strikethrough => ("del", Value::Null),
        _ => ("span", Value::Null),
    };
    [name.into(), attribute]
}
