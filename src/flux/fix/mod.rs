//! `--fix`: changes a copy of the checkout until a walk finds nothing more to add, proves it, and writes it.

mod attempt;
mod generated;
pub(crate) mod in_place;
mod nested;
mod proof;
mod sharing;
mod store;
mod writer;

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::flux::walk::walker::{Depth, Walk, Walker};
use crate::flux::walk::{Parsed, Survey};
use crate::repo::tree::Tree;
use attempt::{Attempt, Deed, Lessons, Setback, UnitIn};
use proof::Disproof;
use sharing::Sharing;
use store::Difference;
use writer::{WriteError, Writer};

/// One round writes, and the next finds nothing. A gate that moves between clusters takes two more.
const MAX_ROUNDS: usize = 6;

/// A changed copy of the checkout that has been proved, and is not written yet.
pub(crate) struct Fix {
    tree: Tree,
    /// The walks of the chosen entries in that copy. It is empty if nothing has changed.
    walks: Vec<Walk>,
    /// The units that need a change and cannot have it, each with the cause.
    left: BTreeMap<UnitIn, String>,
}

impl Fix {
    /// `walks` are those of the chosen entries.
    pub(crate) fn prepare(walker: &Walker, walks: &[Walk]) -> Result<Self> {
        let others = sharing::walk_other_clusters(walker, walks)?;
        let sharing = Sharing::new(
            walks.iter().chain(&others),
            &walker.repository.tree,
            walker.tools,
        );
        let fixer = Fixer {
            walker,
            chosen: walks,
            others: &others,
            sharing,
        };

        // Each setback changes how one unit is written, or gives it up, so this ends.
        let mut lessons = Lessons::default();
        loop {
            match fixer.attempt(&lessons) {
                Ok(fix) => return Ok(fix),
                Err(WriteError::Setback(setback)) => lessons.learn_from(setback)?,
                Err(WriteError::UnfitSentinel { unit, cause }) => {
                    lessons.without_sentinel.insert(unit, cause);
                }
                Err(WriteError::ImagesCannotBeCopied(unit)) => {
                    lessons.without_copied_images.insert(unit);
                }
                Err(error) => bail!("nothing was written: {error:#}"),
            }
        }
    }

    pub(crate) fn differences<'a>(&'a self, walker: &Walker<'a>) -> Result<Vec<Difference<'a>>> {
        store::differences(walker.repository, &self.tree, walker.tools)
    }

    /// A line for each unit that is left as it is.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.left
            .iter()
            .map(|(key, cause)| format!("{} is left as it is: {cause}", key.unit.title()))
            .collect()
    }

    /// Writes the copy over the checkout, and brings `walks` up to date. Returns a line for each file.
    pub(crate) fn write(mut self, walker: &Walker, walks: &mut Vec<Walk>) -> Result<Vec<String>> {
        let differences = self.differences(walker)?;
        store::store(walker.repository, &differences)?;

        let mut lines = Vec::new();
        for Difference {
            name,
            before,
            after,
        } in differences
        {
            let verb = match (before, after) {
                (None, _) => "wrote",
                (_, None) => "removed",
                _ => "changed",
            };
            lines.push(format!("{verb} {}", walker.repository.shown(name)));
        }

        if !self.walks.is_empty() {
            *walks = std::mem::take(&mut self.walks);
        }
        for walk in walks {
            let own = self.left.keys().filter(|key| key.entry == walk.entry);
            walk.left_by_fix = own.map(|key| key.unit.clone()).collect();
        }
        Ok(lines)
    }
}

struct Fixer<'a> {
    walker: &'a Walker<'a>,
    chosen: &'a [Walk],
    /// The other clusters, which must build as before.
    others: &'a [Walk],
    sharing: Sharing,
}

impl Fixer<'_> {
    /// Tries the whole job once, from the checkout as it is.
    fn attempt(&self, lessons: &Lessons) -> Result<Fix, WriteError> {
        let mut attempt = Attempt::new(self.walker.repository.tree.clone());
        let walks = self.settle(&mut attempt, lessons)?;
        if !walks.is_empty() {
            self.prove(&attempt, &walks, lessons)?;
        }

        attempt.left.extend(lessons.without_sentinel.clone());
        attempt.left.extend(lessons.given_up.clone());
        Ok(Fix {
            tree: attempt.tree,
            walks,
            left: attempt.left,
        })
    }

    /// Writes in rounds until one changes nothing. Returns the walks of the changed copy, if it has changed.
    fn settle(&self, attempt: &mut Attempt, lessons: &Lessons) -> Result<Vec<Walk>, WriteError> {
        let original = attempt.tree.digest();
        for _ in 0..MAX_ROUNDS {
            let before = attempt.progress();
            attempt.left.clear();

            let mut walks = Vec::new();
            for first in self.chosen {
                let is_changed = attempt.tree.digest() != original;
                if is_changed {
                    let fresh =
                        self.walker
                            .walk_tree(&attempt.tree, &first.entry, Depth::WithCharts)?;
                    walks.push(fresh.following(first));
                }

                let parsed = Parsed::new(walks.last().filter(|_| is_changed).unwrap_or(first))?;
                let survey = Survey::new(&parsed, self.walker.settings)?;
                Writer::new(&survey, attempt, &self.sharing, lessons, self.walker).write_all()?;
            }

            if attempt.progress() == before {
                return Ok(walks);
            }
        }
        Err(anyhow::anyhow!("each change led to another").into())
    }

    fn prove(
        &self,
        attempt: &Attempt,
        walks: &[Walk],
        lessons: &Lessons,
    ) -> Result<(), WriteError> {
        for (before, after) in self.chosen.iter().zip(walks) {
            proof::nothing_else_changed(before, after, attempt)
                .map_err(|disproof| consequence(disproof, attempt, lessons))?;
            proof::no_new_deadlock(before, after, self.walker.settings)?;
        }

        for before in self.others {
            let after = self
                .walker
                .walk_tree(&attempt.tree, &before.entry, Depth::BuildsOnly)?;
            proof::nothing_else_changed(before, &after, attempt).map_err(anyhow::Error::from)?;
        }
        Ok(())
    }
}

/// Says how to go on after a failed proof. One unit that breaks under its own change stops no other.
fn consequence(disproof: Disproof, attempt: &Attempt, lessons: &Lessons) -> WriteError {
    let Disproof::WouldFail { entry, unit, .. } = &disproof else {
        return anyhow::Error::from(disproof).into();
    };
    let key = UnitIn {
        entry: entry.clone(),
        unit: unit.clone(),
    };
    let cause = disproof.to_string();

    if key.unit.is_release() {
        Setback {
            lineage: vec![key],
            cause,
        }
        .into()
    } else if !attempt.has_done(&key, &Deed::AddedSentinel) {
        anyhow::Error::from(disproof).into()
    } else if lessons.without_copied_images.contains(&key) {
        WriteError::UnfitSentinel { unit: key, cause }
    } else {
        // A prefix, a patch or a variable gives the operator its name only after the component has run.
        WriteError::ImagesCannotBeCopied(key)
    }
}
