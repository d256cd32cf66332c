//! Reads one document as Go's parser does: the last duplicate key wins, `<<` merges, and tags
//! that it does not know are ignored.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde_json::{Map, Value};

use crate::syntax::json::View;

/// The parser's own limit on nesting.
pub(crate) const MAX_DEPTH: usize = 128;

/// What aliases may add to a document, in estimated bytes of memory.
const MAX_ALIAS_BYTES: usize = 64 << 20;
const NODE_BYTES: usize = 72;
/// The parser holds all of a document's nodes at once, before it gives out the first.
const MAX_NODES: usize = 500_000;

/// One trial parse clears this much text of being nested too deeply. Its time is quadratic in this.
const TRIAL_BYTES: usize = 32 << 10;
/// So many trials cover the largest object that etcd stores, even if it is all brackets.
const MAX_TRIALS: usize = 64;
/// The parser looks 1,024 characters ahead before it gives out what it has read.
const LOOKAHEAD_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct YamlError {
    pub message: String,
    /// It is counted from 1 in the text that was parsed.
    pub line: usize,
}

impl From<serde_yaml::Error> for YamlError {
    fn from(error: serde_yaml::Error) -> Self {
        let message = match without_positions(&error.to_string()) {
            text if text.contains("recursion limit") => too_deep(),
            text if text.contains("repetition limit") => too_many_aliases(),
            text => text,
        };
        let line = error.location().map_or(1, |place| place.line());
        Self { message, line }
    }
}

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
    // kubectl ends the last line, which shows in a block scalar.
    if !text.ends_with('\n') {
        return parse(&format!("{text}\n"));
    }
    check_nesting(text)?;
    check_node_count(text)?;
    parse_yaml(text).or_else(|error| {
        match error.message.contains("invalid value") && text.contains("!!") {
            // The parser knows only YAML 1.2's spellings for a standard tag. Made local, the tags are ours to read.
            true => parse_yaml(&format!("%TAG !! !\n---\n{text}")).map_err(|_| error),
            false => Err(error),
        }
    })
}

/// Refuses a text with too many nodes. Each follows a punctuation mark, so the marks are counted.
pub(crate) fn check_node_count(text: &str) -> Result<(), YamlError> {
    let bytes = if text.len() > MAX_NODES {
        text.as_bytes()
    } else {
        &[]
    };
    let is_mark = |pair: &[u8]| {
        b"[{,:?".contains(&pair[0]) || pair[0] == b'-' && pair[1].is_ascii_whitespace()
    };
    match bytes.windows(2).filter(|pair| is_mark(pair)).nth(MAX_NODES) {
        Some(_) => Err(YamlError {
            message: format!("more nodes than the limit of {MAX_NODES}"),
            line: 1,
        }),
        None => Ok(()),
    }
}

/// Parses the text up to each place that looks too deep, since only the parser can tell.
fn check_nesting(text: &str) -> Result<(), YamlError> {
    let (mut cleared, mut trials) = (0..0, 0);
    for at in super::nesting::suspects(text.as_bytes()) {
        if cleared.contains(&at) {
            continue;
        }
        (cleared, trials) = (at..at + TRIAL_BYTES, trials + 1);
        let start = &text[..text.floor_char_boundary(cleared.end + LOOKAHEAD_BYTES)];
        check_node_count(start)?;
        if trials > MAX_TRIALS || parse_yaml(start).is_err_and(|error| error.message == too_deep())
        {
            return Err(YamlError {
                message: too_deep(),
                line: 1 + text[..at].matches('\n').count(),
            });
        }
    }
    Ok(())
}

fn parse_yaml(text: &str) -> Result<Value, YamlError> {
    // This covers any text that has no aliases, unless it is nothing but tiny mappings.
    let own_bytes = text.len() + (2 * text.len()).min(3 * MAX_NODES) * NODE_BYTES;
    let budget = Cell::new(own_bytes + MAX_ALIAS_BYTES);
    match serde_yaml::Deserializer::from_str(text).next() {
        Some(document) => Ok(Node { budget: &budget }.deserialize(document)?),
        None => Ok(Value::Null),
    }
}

fn too_deep() -> String {
    format!("nested deeper than the limit of {MAX_DEPTH} levels")
}

fn too_many_aliases() -> String {
    format!(
        "aliases expand past the limit of {} MiB",
        MAX_ALIAS_BYTES >> 20
    )
}

/// The parser counts lines from the document's start, which would mislead in a stream.
fn without_positions(message: &str) -> String {
    let mut parts = message.split(" at line ");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.find(',').map_or("", |comma| &part[comma..]));
    std::iter::once(first).chain(rest).collect()
}

#[derive(Clone, Copy)]
struct Node<'a> {
    budget: &'a Cell<usize>,
}

impl Node<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(bytes);
        self.budget
            .set(left.ok_or_else(|| E::custom("repetition limit"))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(NODE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.spend(value.len())?;
        Ok(value.into())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        let (tag, content): (String, _) = tagged.variant()?;
        if tag == "str" {
            return self.visit_str(&content.newtype_variant::<String>()?);
        }
        let value = content.newtype_variant_seed(self)?;
        Ok(match tag.as_str() {
            "bool" => value.is_true().into(),
            "null" => Value::Null,
            _ => value,
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            list.push(item);
        }
        list.shrink_to_fit();
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        // A mapping's table and its first entries are allocated together.
        self.spend(4 * NODE_BYTES)?;
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            match (key, value) {
                // Go's parser lets a merge overwrite the keys above it, against the YAML standard.
                (Value::String(key), Value::Object(merged)) if key == "<<" => map.extend(merged),
                (Value::String(key), Value::Array(list)) if key == "<<" => {
                    for merged in list.into_iter().rev() {
                        if let Value::Object(merged) = merged {
                            map.extend(merged);
                        }
                    }
                }
                (Value::String(key), value) => drop(map.insert(key, value)),
                (Value::Array(_) | Value::Object(_), _) => {
                    return Err(de::Error::custom(
                        "a key is a list or a mapping: is this a template that was not rendered?",
                    ));
                }
                (key, value) => drop(map.insert(key.to_string(), value)),
            }
        }
        Ok(map.into())
    }
}
