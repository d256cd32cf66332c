//! Builds a document's value from the scanner's lines. Nearly all of a manifest is `key: word`; the
//! parser reads any line that is more than that.

use std::iter::Peekable;

use serde_json::{Map, Value};

use super::scanner::{Entry, Line, Scanner, is_text, level};
use crate::syntax::yaml;

/// A dash and a key come with their collection's [`level`].
enum Token<'a> {
    Dash(usize),
    Key(usize, &'a str),
    Scalar(Value),
}

/// What [`yaml::parse`] would return, or `None` where only it can tell.
pub(crate) fn read(text: &str) -> Option<Value> {
    // The parser has rules for tabs and other characters, even in a comment. A fold has no early
    // exit, and so compiles to vector instructions.
    let is_ordinary = |byte| matches!(byte, b' '..=b'~' | b'\n');
    if !text.bytes().fold(true, |all, byte| all & is_ordinary(byte)) {
        return None;
    }

    let mut tokens = tokens(text)?.into_iter().peekable();
    Some(node(&mut tokens, None))
}

fn tokens(text: &str) -> Option<Vec<Token<'_>>> {
    let mut scanner = Scanner::new(text)?;
    let mut tokens = Vec::new();

    while let Some(line) = scanner.next_line() {
        let entry = scanner.entry(&line)?;
        if scanner.depth() >= yaml::MAX_DEPTH / 2 {
            return None;
        }

        let first_of_line = tokens.len();
        push_dashes_and_key(&line, &entry, &mut tokens)?;
        if scanner.awaits_value {
            continue;
        }

        let is_one_line = scanner.at == line.end;
        let value = if is_one_line && let Some(value) = simple_value(entry.value) {
            value
        } else {
            parsed_value(&text[line.start..scanner.at], &tokens[first_of_line..])?
        };
        tokens.push(Token::Scalar(value));
    }
    Some(tokens)
}

/// Returns `None` for a key that may be a number, a boolean or null.
fn push_dashes_and_key<'a>(
    line: &Line,
    entry: &Entry<'a>,
    tokens: &mut Vec<Token<'a>>,
) -> Option<()> {
    for column in line.indent..entry.column {
        if line.content[column - line.indent] == b'-' {
            tokens.push(Token::Dash(level(column, true)));
        }
    }

    if !entry.key.is_empty() {
        if !is_text(entry.key) {
            return None;
        }
        let key = std::str::from_utf8(entry.key).ok()?;
        tokens.push(Token::Key(level(entry.column, false), key));
    }
    Some(())
}

/// A value of one line, where it means what it appears to.
fn simple_value(written: &[u8]) -> Option<Value> {
    let written = std::str::from_utf8(written).ok()?;

    if is_text(written.as_bytes()) {
        let is_all_text = !written.contains('#') && !written.ends_with(' ');
        return is_all_text.then(|| written.into());
    }

    if let Some(rest) = written.strip_prefix('\'') {
        let text = rest.strip_suffix('\'')?;
        return (!text.contains('\'')).then(|| text.into());
    }

    // Integers, keywords and strings in double quotes mean the same in JSON.
    let json: Value = serde_json::from_str(written).ok()?;
    (!json.is_f64() && !json.is_array()).then_some(json)
}

/// Parses one entry's `lines` as a document, and follows its dashes and its key to the value.
fn parsed_value(lines: &str, dashes_and_key: &[Token]) -> Option<Value> {
    // A scalar with a line to itself depends on the indentation of the line above.
    if dashes_and_key.is_empty() {
        return None;
    }

    let mut value = yaml::parse(lines).ok()?;
    for token in dashes_and_key {
        value = match token {
            Token::Key(_, key) => value.get_mut(key)?.take(),
            _ => value.get_mut(0)?.take(),
        };
    }
    Some(value)
}

/// Builds the value that starts at the next token, inside the collection at level `parent`.
///
/// The scanner has checked that each token fits the collections that are open.
fn node<'a>(
    tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>,
    parent: Option<usize>,
) -> Value {
    match tokens.peek_mut() {
        Some(&mut Token::Dash(own)) if Some(own) > parent => {
            let mut items = Vec::new();
            let is_own_dash = |token: &Token| matches!(token, Token::Dash(level) if *level == own);
            while tokens.next_if(is_own_dash).is_some() {
                items.push(node(tokens, Some(own)));
            }
            items.into()
        }
        Some(&mut Token::Key(own, _)) if Some(own) > parent => {
            let mut map = Map::new();
            let is_own_key = |token: &Token| matches!(token, Token::Key(level, _) if *level == own);
            while let Some(Token::Key(_, key)) = tokens.next_if(is_own_key) {
                map.insert(key.to_owned(), node(tokens, Some(own)));
            }
            map.into()
        }
        _ => match tokens.next_if(|token| matches!(token, Token::Scalar(_))) {
            Some(Token::Scalar(value)) => value,
            _ => Value::Null,
        },
    }
}
