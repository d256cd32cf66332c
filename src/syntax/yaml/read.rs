//! Reads one document as Go's parser does: the last duplicate key wins, `<<` merges, and tags
//! that it does not know are ignored.

use serde_json::Value;

use super::nesting::{self, MAX_DEPTH};
use super::value::{self, NODE_BYTES, OVER_BUDGET};

/// What aliases may add to a document, in estimated bytes of memory.
const MAX_ALIAS_BYTES: usize = 64 << 20;
/// The parser holds all of a document's nodes at once, before it gives out the first.
const MAX_NODES: usize = 500_000;

/// One trial parse shows for this much text that it is not nested too deeply. The time that a trial
/// takes is quadratic in this.
const TRIAL_BYTES: usize = 32 << 10;
/// So many trials cover the largest object that etcd stores, even if it is all brackets.
const MAX_TRIALS: usize = 64;
/// The parser looks 1,024 characters ahead before it gives out what it has read.
const LOOKAHEAD_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("{fault}")]
pub(crate) struct YamlError {
    pub fault: Fault,
    /// It is counted from 1 in the text that was parsed.
    pub line: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("aliases expand past the limit of {} MiB", MAX_ALIAS_BYTES >> 20)]
    TooManyAliases,
    #[error("more nodes than the limit of {MAX_NODES}")]
    TooManyNodes,
    #[error("{0}")]
    UnknownAnchor(String),
    #[error("{0}")]
    Syntax(String),
}

impl From<serde_yaml::Error> for YamlError {
    fn from(error: serde_yaml::Error) -> Self {
        // The parser tells its errors apart only by their text.
        let message = without_positions(&error.to_string());
        let fault = if message.contains("recursion limit") {
            Fault::TooDeep
        } else if message.contains(OVER_BUDGET) {
            Fault::TooManyAliases
        } else if message.contains("unknown anchor") {
            Fault::UnknownAnchor(message)
        } else {
            Fault::Syntax(message)
        };

        let line = error.location().map_or(1, |place| place.line());
        Self { fault, line }
    }
}

/// Parses the first document of `text`, which may also be JSON.
pub(crate) fn parse(text: &str) -> Result<Value, YamlError> {
    // The parser counts a BOM as indentation, and would end the mapping at its second key.
    let text = text.trim_start_matches('\u{feff}');

    // JSON allows tabs and escapes that YAML does not.
    if text.trim_start().starts_with('{')
        && check_node_count(text).is_ok()
        && let Ok(value) = serde_json::from_str(text)
    {
        return Ok(value);
    }

    // kubectl adds a missing last line break, which becomes part of a block scalar.
    if !text.ends_with('\n') {
        return parse(&format!("{text}\n"));
    }

    check_nesting(text)?;
    check_node_count(text)?;

    match parse_yaml(text) {
        Err(error) if error.to_string().contains("invalid value") && text.contains("!!") => {
            // The parser refuses `!!bool yes`, which is YAML 1.1. This directive turns the standard
            // tags into local ones, which it leaves for us to read.
            parse_yaml(&format!("%TAG !! !\n---\n{text}")).map_err(|_| error)
        }
        outcome => outcome,
    }
}

/// Refuses a text with too many nodes. Each follows a punctuation mark, so the marks are counted.
pub(crate) fn check_node_count(text: &str) -> Result<(), YamlError> {
    if text.len() <= MAX_NODES {
        return Ok(());
    }

    let is_mark = |pair: &&[u8]| match pair {
        [b'[' | b'{' | b',' | b':' | b'?', _] => true,
        [b'-', next] => next.is_ascii_whitespace(),
        _ => false,
    };
    let mut marks = text.as_bytes().windows(2).filter(is_mark);
    if marks.nth(MAX_NODES).is_some() {
        return Err(YamlError {
            fault: Fault::TooManyNodes,
            line: 1,
        });
    }
    Ok(())
}

/// Parses the text up to each place that looks too deep, since only the parser can tell.
fn check_nesting(text: &str) -> Result<(), YamlError> {
    let mut cleared = 0..0;
    let mut trials = 0;

    for suspect in nesting::suspects(text.as_bytes()) {
        if cleared.contains(&suspect) {
            continue;
        }
        cleared = suspect..suspect + TRIAL_BYTES;
        trials += 1;

        let trial_text = &text[..text.floor_char_boundary(cleared.end + LOOKAHEAD_BYTES)];
        check_node_count(trial_text)?;

        let is_too_deep = |error: YamlError| error.fault == Fault::TooDeep;
        if trials > MAX_TRIALS || parse_yaml(trial_text).is_err_and(is_too_deep) {
            return Err(YamlError {
                fault: Fault::TooDeep,
                line: 1 + text[..suspect].matches('\n').count(),
            });
        }
    }
    Ok(())
}

fn parse_yaml(text: &str) -> Result<Value, YamlError> {
    let Some(document) = serde_yaml::Deserializer::from_str(text).next() else {
        return Ok(Value::Null);
    };

    // This covers any text that has no aliases, unless it is nothing but tiny mappings.
    let most_nodes = (2 * text.len()).min(3 * MAX_NODES);
    let own_bytes = text.len() + most_nodes * NODE_BYTES;

    Ok(value::build(document, own_bytes + MAX_ALIAS_BYTES)?)
}

/// Drops each "at line 3 column 5". The parser counts from the document's start, which would mislead
/// in a stream.
fn without_positions(message: &str) -> String {
    let mut parts = message.split(" at line ");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if let Some(comma) = part.find(',') {
            kept += &part[comma..];
        }
    }
    kept
}
