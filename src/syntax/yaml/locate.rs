//! Finds the line of a value. The parser gives positions only with errors, so this walks to the
//! value and fails there on purpose.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::step::Step;

/// The line, from 1, of the key or item that `path` ends in, or of its nearest ancestor.
pub(crate) fn line_of(text: &str, path: &[Step]) -> usize {
    (0..=path.len())
        .rev()
        .find_map(|length| exact_line(text, &path[..length]))
        .unwrap_or(1)
}

fn exact_line(text: &str, path: &[Step]) -> Option<usize> {
    let document = serde_yaml::Deserializer::from_str(text).next()?;
    let arrival = Walk(path).deserialize(document).err()?;
    Some(arrival.location()?.line())
}

/// The error by which a walk makes the parser tell its position.
fn arrived<E: serde::de::Error>() -> E {
    E::custom("here")
}

/// Follows the steps that are left. A scalar ends the walk too, since it has no visitor.
struct Walk<'a>(&'a [Step<'a>]);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the next step")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let [Step::Index(index), rest @ ..] = self.0 else {
            return Err(arrived());
        };

        for _ in 0..*index {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Walk(rest))?;

        // The parser would fail on a list that is not read to its end, and so give a false position.
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let [Step::Key(wanted), rest @ ..] = self.0 else {
            return Err(arrived());
        };

        let key = Key {
            wanted,
            is_last: rest.is_empty(),
        };
        while let Some(is_wanted) = entries.next_key_seed(key)? {
            if is_wanted {
                entries.next_value_seed(Walk(rest))?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Reads a key, and tells whether it is the wanted one. At the path's last step, it ends the walk.
#[derive(Clone, Copy)]
struct Key<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: serde::de::Error>(self, key: &str) -> Result<bool, E> {
        let is_wanted = key == self.wanted;
        if is_wanted && self.is_last {
            return Err(arrived());
        }
        Ok(is_wanted)
    }
}
