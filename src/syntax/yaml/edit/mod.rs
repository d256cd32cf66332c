//! Changes one value in a document's text, and leaves every other byte as it is.
//!
//! The place is found by indentation and brackets. The result is then parsed, and is given out only
//! if it means exactly what was asked for.

mod block;
mod flow;
mod splice;

use serde_json::Value;

use super::read::{YamlError, parse};
use super::step::Step;

#[derive(Debug, thiserror::Error)]
pub(crate) enum EditError {
    #[error("not valid YAML: {0}")]
    Parse(#[from] YamlError),
    #[error("a value on the way is not the mapping or list that it should be")]
    Shape,
    #[error(
        "it cannot be changed without changing something else, as with an anchor that is used elsewhere"
    )]
    Unsafe,
}

/// Sets the value at `path`, and creates the mappings that lead to it.
pub(crate) fn set(text: &str, path: &[Step], value: Value) -> Result<String, EditError> {
    let mut wanted = parse(text)?;
    *slot(&mut wanted, path)? = value;
    rewrite(text, path, &wanted)
}

/// Adds `items` to the end of the list at `path`, which need not exist.
pub(crate) fn append(text: &str, path: &[Step], items: Vec<Value>) -> Result<String, EditError> {
    if items.is_empty() {
        return Ok(text.to_owned());
    }

    let mut wanted = parse(text)?;
    let list = slot(&mut wanted, path)?;
    if list.is_null() {
        *list = Value::Array(Vec::new());
    }
    let list = list.as_array_mut().ok_or(EditError::Shape)?;

    let first_new = [path, &[Step::Index(list.len())]].concat();
    list.extend(items);
    rewrite(text, &first_new, &wanted)
}

/// The value at `path`, which is made null where a mapping lacks it.
pub(crate) fn slot<'v>(root: &'v mut Value, path: &[Step]) -> Result<&'v mut Value, EditError> {
    path.iter().try_fold(root, |value, step| match *step {
        Step::Key(key) if value.is_object() || value.is_null() => Ok(&mut value[key]),
        Step::Index(index) => value.get_mut(index).ok_or(EditError::Shape),
        Step::Key(_) => Err(EditError::Shape),
    })
}

/// Changes `text` at `path`, so that it means `wanted`.
fn rewrite(text: &str, path: &[Step], wanted: &Value) -> Result<String, EditError> {
    block::splices(text, path, wanted)
        .into_iter()
        .filter_map(|splice| splice.apply(text))
        .find(|edited| parse(edited).is_ok_and(|meaning| meaning == *wanted))
        .ok_or(EditError::Unsafe)
}

#[cfg(test)]
mod tests;
