//! Builds a document's value from the scanner's lines. Nearly all of a manifest is `key: word`; the
//! parser reads any line that is more than that.

use std::iter::Peekable;

use serde_json::{Map, Value};

use super::scanner::{Scanner, is_text, level};
use crate::syntax::yaml;

/// A dash and a key come with their collection's [`level`].
enum Token<'a> {
    Dash(usize),
    Key(usize, &'a str),
    Scalar(Value),
}

/// What [`yaml::parse`] would return, or `None` where only it can tell.
pub(crate) fn read(text: &str) -> Option<Value> {
    // The parser has rules for tabs and other characters, even in a comment.
    if !text
        .bytes()
        .fold(true, |all, byte| all & matches!(byte, b' '..=b'~' | b'\n'))
    {
        return None;
    }
    Some(node(&mut tokens(text)?.into_iter().peekable(), None))
}

fn tokens(text: &str) -> Option<Vec<Token<'_>>> {
    let mut scanner = Scanner::new(text)?;
    let mut tokens = Vec::new();
    while let Some(line) = scanner.next_line() {
        let entry = scanner
            .entry(&line)
            .filter(|_| scanner.depth() < yaml::MAX_DEPTH / 2)?;
        let before = tokens.len();
        let dashes =
            (line.indent..entry.column).filter(|column| line.content[column - line.indent] == b'-');
        tokens.extend(dashes.map(|column| Token::Dash(level(column, true))));
        if !entry.key.is_empty() {
            let key = std::str::from_utf8(entry.key)
                .ok()
                .filter(|_| is_text(entry.key))?;
            tokens.push(Token::Key(level(entry.column, false), key));
        }
        if !scanner.awaits_value {
            let simple = std::str::from_utf8(entry.value)
                .ok()
                .filter(|_| scanner.at == line.end)
                .and_then(simple);
            let value =
                simple.or_else(|| parsed(&text[line.start..scanner.at], &tokens[before..]))?;
            tokens.push(Token::Scalar(value));
        }
    }
    Some(tokens)
}

/// A value of one line, where it means what it appears to.
fn simple(written: &str) -> Option<Value> {
    if is_text(written.as_bytes()) {
        return (!written.contains('#') && !written.ends_with(' ')).then(|| written.into());
    }
    match written.strip_prefix('\'') {
        Some(rest) => rest
            .strip_suffix('\'')
            .filter(|text| !text.contains('\''))
            .map(Value::from),
        None => serde_json::from_str(written)
            .ok()
            .filter(|json: &Value| !json.is_f64() && !json.is_array()),
    }
}

/// Parses one entry's `lines` as a document, and follows its dashes and key to the value.
fn parsed(lines: &str, way: &[Token]) -> Option<Value> {
    // A scalar with a line to itself depends on the indentation of the line above.
    way.first()?;
    way.iter()
        .try_fold(yaml::parse(lines).ok()?, |mut value, token| match token {
            Token::Key(_, key) => value.get_mut(key).map(Value::take),
            _ => value.get_mut(0).map(Value::take),
        })
}

/// The scanner has checked that each token fits the collections that are open.
fn node<'a>(
    tokens: &mut Peekable<impl Iterator<Item = Token<'a>>>,
    parent: Option<usize>,
) -> Value {
    match tokens.peek_mut() {
        Some(&mut Token::Dash(own)) if Some(own) > parent => {
            let mut items = Vec::new();
            while tokens
                .next_if(|token| matches!(token, Token::Dash(level) if *level == own))
                .is_some()
            {
                items.push(node(tokens, Some(own)));
            }
            items.into()
        }
        Some(&mut Token::Key(own, _)) if Some(own) > parent => {
            let mut map = Map::new();
            while let Some(Token::Key(_, key)) =
                tokens.next_if(|token| matches!(token, Token::Key(level, _) if *level == own))
            {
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
