//! A hook's place in the order in which Helm runs hooks: by weight, and then by name.

/// This is past the weights that charts use, since some hosts hide the chart's hooks from us.
pub(super) const LAST_WEIGHT: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub weight: i64,
    /// The Job's name, before any revision is added.
    pub name: String,
}

impl Position {
    pub(super) fn last(name: &str) -> Self {
        Self {
            weight: LAST_WEIGHT,
            name: name.to_owned(),
        }
    }
}
