//! The state of one try at `--fix`, and what earlier tries have taught.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use serde_json::Value;

use super::generated::is_generated;
use crate::flux::model::unit_id::UnitId;
use crate::repo::tree::{File, Tree};

/// A unit of one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct UnitIn {
    pub entry: String,
    pub unit: UnitId,
}

/// What has been done to a unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Deed {
    /// This value was written at this place. If it is asked for again, it has not taken effect.
    Wrote { place: String, value: Value },
    /// Its generated gate was removed, in order to be made again.
    RemovedGate,
    /// A sentinel was added to the objects that it applies, or replaced there.
    AddedSentinel,
    /// Its generated files were moved, or lost an entry that had no use any more.
    Tidied,
}

#[derive(Clone)]
pub(super) struct Attempt {
    /// The copy of the checkout.
    pub tree: Tree,
    pub deeds: HashMap<UnitIn, HashSet<Deed>>,
    /// The entries of lists that were generated earlier, and have been taken out again.
    pub dropped: Vec<Value>,
    /// The units whose change has no place in the checkout, each with the cause.
    pub left: BTreeMap<UnitIn, String>,
}

impl Attempt {
    pub(super) fn new(tree: Tree) -> Self {
        Self {
            tree,
            deeds: HashMap::new(),
            dropped: Vec::new(),
            left: BTreeMap::new(),
        }
    }

    /// This stays the same over a round in which nothing was done.
    pub(super) fn progress(&self) -> (String, usize) {
        (
            self.tree.digest(),
            self.deeds.values().map(HashSet::len).sum(),
        )
    }

    /// Returns whether the deed is new.
    pub(super) fn record(&mut self, unit: UnitIn, deed: Deed) -> bool {
        self.deeds.entry(unit).or_default().insert(deed)
    }

    pub(super) fn has_done(&self, unit: &UnitIn, deed: &Deed) -> bool {
        self.deeds
            .get(unit)
            .is_some_and(|deeds| deeds.contains(deed))
    }

    pub(super) fn put(&mut self, file: &str, text: &str) {
        self.tree
            .files
            .insert(file.to_owned(), File::new(text.as_bytes(), Some(file)));
    }

    /// The text of a file, if it is one that `--fix` has generated.
    pub(super) fn generated(&self, file: &str) -> Option<String> {
        let bytes = &self.tree.files.get(file)?.bytes;
        is_generated(bytes).then(|| String::from_utf8_lossy(bytes).replace("\r\n", "\n"))
    }
}

/// A change has not taken effect, or has broken something.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Setback {
    /// The unit of that change, and then those above it.
    pub lineage: Vec<UnitIn>,
    pub cause: String,
}

#[derive(Default)]
pub(super) struct Lessons {
    /// An overlay has undone a plain edit at or below these units. They are changed through a generated transformer.
    /// Each has the lineage of the change that was undone.
    pub careful: HashMap<UnitIn, Vec<UnitIn>>,
    /// No way of changing these has worked. Each has the first cause.
    pub given_up: BTreeMap<UnitIn, String>,
    /// These get their other changes, but no sentinel. Each has the cause.
    pub without_sentinel: BTreeMap<UnitIn, String>,
    /// The Kustomizations in which a component cannot copy the operator's final images.
    pub without_copied_images: HashSet<UnitIn>,
    first_causes: HashMap<UnitIn, String>,
}

impl Lessons {
    /// Takes more care with the nearest unit of the lineage. When none is left, the change is given up.
    pub(super) fn learn_from(&mut self, Setback { lineage, cause }: Setback) -> Result<()> {
        tracing::debug!(
            "starting again, because a change to {} has failed",
            lineage[0].unit.title()
        );
        let first_cause = self
            .first_causes
            .entry(lineage[0].clone())
            .or_insert(cause.clone());

        if let Some(nearest) = lineage.iter().find(|unit| !self.careful.contains_key(unit)) {
            self.careful.insert(nearest.clone(), lineage.clone());
            return Ok(());
        }

        // Care was taken for this change alone, and must not stand in the way of the others.
        self.careful.retain(|_, undone| *undone != lineage);
        if self
            .given_up
            .insert(lineage[0].clone(), first_cause.clone())
            .is_some()
        {
            bail!("nothing was written, because {cause}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flux::model::unit_id::Kind;

    #[test]
    fn a_change_is_given_up_only_after_care_at_every_level() {
        let key = |name| UnitIn {
            entry: "prod".to_owned(),
            unit: UnitId::new(Kind::Kustomization, "flux", name),
        };
        let setback = |cause: &str| Setback {
            lineage: vec![key("child"), key("root")],
            cause: cause.to_owned(),
        };
        let mut lessons = Lessons::default();

        lessons.learn_from(setback("first")).unwrap();
        assert_eq!(Vec::from_iter(lessons.careful.keys()), [&key("child")]);
        lessons.learn_from(setback("second")).unwrap();
        assert!(lessons.given_up.is_empty());
        lessons.learn_from(setback("third")).unwrap();
        assert_eq!(
            lessons.given_up,
            [(key("child"), "first".to_owned())].into()
        );
        assert!(lessons.careful.is_empty());
    }
}
