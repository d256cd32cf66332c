//! Builds a value from the parser's events, within a budget of memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde_json::{Map, Value};

use crate::syntax::json::View;

/// The memory that one node takes, without its text.
pub(super) const NODE_BYTES: usize = 72;

/// The error for a value that passes its budget. The parser's own limit on aliases has these words too.
pub(super) const OVER_BUDGET: &str = "repetition limit";

pub(super) fn build<'de, D: Deserializer<'de>>(
    document: D,
    budget_bytes: usize,
) -> Result<Value, D::Error> {
    let budget = &Cell::new(budget_bytes);
    Node { budget }.deserialize(document)
}

/// Reads one node. `budget` is the number of bytes that the whole document has left.
#[derive(Clone, Copy)]
struct Node<'a> {
    budget: &'a Cell<usize>,
}

impl Node<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let Some(left) = self.budget.get().checked_sub(bytes) else {
            return Err(E::custom(OVER_BUDGET));
        };
        self.budget.set(left);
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

    /// The parser presents a node with a tag as an enum.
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
            let key = match key {
                Value::String(text) => text,
                Value::Array(_) | Value::Object(_) => {
                    return Err(de::Error::custom(
                        "a key is a list or a mapping: is this a template that was not rendered?",
                    ));
                }
                scalar => scalar.to_string(),
            };

            if key == "<<" && (value.is_object() || value.is_array()) {
                merge(value, &mut map);
            } else {
                map.insert(key, value);
            }
        }
        Ok(map.into())
    }
}

/// Applies a `<<` key. Go's parser lets it overwrite the keys above it, against the YAML standard.
fn merge(source: Value, map: &mut Map<String, Value>) {
    let sources = match source {
        Value::Array(list) => list,
        single => vec![single],
    };

    // Of several mappings, the first wins.
    for source in sources.into_iter().rev() {
        if let Value::Object(entries) = source {
            map.extend(entries);
        }
    }
}
