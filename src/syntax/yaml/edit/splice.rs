//! What the editors of both styles share.

use std::ops::Range;

use serde_json::Value;

use crate::syntax::yaml::step::Step;

/// Text to put in place of a range.
pub(super) struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

impl Splice {
    /// Returns the changed `original`, in its own style of line ends.
    pub(super) fn apply(mut self, original: &str) -> Option<String> {
        if original.contains("\r\n") {
            self.text = self.text.replace('\n', "\r\n");
        }

        let before = original.get(..self.range.start)?;
        let after = original.get(self.range.end..)?;
        Some([before, &self.text, after].concat())
    }
}

pub(super) fn child<'v>(value: &'v Value, step: Step) -> &'v Value {
    match step {
        Step::Key(key) => &value[key],
        Step::Index(index) => &value[index],
    }
}

/// What is added to `parent` at `step`: a mapping of that one key, or a list of all items from there on.
pub(super) fn addition(parent: &Value, step: Step) -> Value {
    match step {
        Step::Key(key) => serde_json::json!({key: parent[key]}),
        Step::Index(index) => {
            let items = parent.as_array().and_then(|items| items.get(index..));
            items.unwrap_or_default().into()
        }
    }
}
