//! `--fix`: changes a copy of the checkout until a walk finds nothing more to add, proves it, and writes it.

mod generated;
mod proof;
mod sharing;
mod store;
mod writer;

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::flux::model::fleet::UnitId;
use crate::flux::walk::survey::{Parsed, Survey};
use crate::flux::walk::walker::{Depth, Walk, Walker};
use crate::repo::tree::Tree;
use sharing::Sharing;
use writer::{Setback, Writer};

/// One round writes, and the next finds nothing. A gate that moves between clusters takes two more.
const MAX_ROUNDS: usize = 6;

/// A cluster's entry, and a unit in it.
type UnitIn = (String, UnitId);

/// One try at the whole job, from the checkout as it is.
struct Attempt {
    tree: Tree,
    /// Each change that was written. One that is asked for again has not taken effect.
    written: HashSet<(UnitIn, String)>,
    /// The entries of lists that were generated earlier, and have been taken out again.
    dropped: Vec<Value>,
    notes: BTreeSet<String>,
}

/// Takes the walks of the chosen entries. Returns them as they are afterwards, and what the user should hear.
pub(crate) fn fix(walker: &Walker, mut walks: Vec<Walk>) -> Result<(Vec<Walk>, Vec<String>)> {
    let repository = walker.repository;
    let chosen = walks.len();
    walks.extend(sharing::walk_other_clusters(walker, &walks)?);
    let sharing = Sharing::new(walks.iter(), &repository.tree, walker.tools);
    let (mut careful, mut causes) = (HashSet::new(), indexmap::IndexSet::new());
    let (attempt, after) = loop {
        let mut attempt = Attempt {
            tree: repository.tree.clone(),
            written: HashSet::new(),
            dropped: Vec::new(),
            notes: BTreeSet::new(),
        };
        match attempt.settle(walker, &walks[..chosen], &sharing, &careful)? {
            Ok(after) => break (attempt, after),
            // The nearest unit that was written the simple way is written the careful way next time.
            Err(Setback { lineage, cause }) => {
                causes.insert(cause);
                let next = lineage.into_iter().find(|unit| !careful.contains(unit));
                let refusal = || {
                    format!(
                        "nothing was written, because {}",
                        Vec::from_iter(causes.clone()).join("; ")
                    )
                };
                careful.insert(next.with_context(refusal)?);
            }
        }
    };
    let Some(mut after) = after else {
        walks.truncate(chosen);
        return Ok((walks, attempt.notes.into_iter().collect()));
    };
    for walk in &walks[chosen..] {
        after.push(walker.walk_tree(&attempt.tree, &walk.entry, Depth::BuildsOnly)?);
    }
    let changed: HashSet<_> = attempt.written.iter().map(|(unit, _)| unit).collect();
    for (index, (before, after)) in walks.iter().zip(&after).enumerate() {
        let proved = proof::nothing_else_changed(before, after, &changed, &attempt.dropped)
            .and_then(|()| {
                if index < chosen {
                    proof::no_new_deadlock(before, after, walker.settings)
                } else {
                    Ok(())
                }
            });
        proved.context("nothing was written")?;
    }
    let differences = store::differences(&repository.tree, &attempt.tree)?;
    store::store(repository, &differences, walker.tools)?;
    let mut notes = Vec::new();
    for difference in &differences {
        let verb = match (difference.before, difference.after) {
            (None, _) => "wrote",
            (_, None) => "removed",
            _ => "changed",
        };
        notes.push(format!("{verb} {}", repository.shown(difference.name)));
    }
    notes.extend(attempt.notes);
    after.truncate(chosen);
    Ok((after, notes))
}

impl Attempt {
    /// Returns the walks of the changed checkout, or `None` where there was nothing to change.
    fn settle(
        &mut self,
        walker: &Walker,
        first: &[Walk],
        sharing: &Sharing,
        careful: &HashSet<UnitIn>,
    ) -> Result<Result<Option<Vec<Walk>>, Setback>> {
        let original = self.tree.digest();
        for _ in 0..MAX_ROUNDS {
            let (start, mut walks) = ((self.tree.digest(), self.written.len()), Vec::new());
            self.notes.clear();
            for old in first {
                let is_changed = self.tree.digest() != original;
                let fresh = is_changed
                    .then(|| walker.walk_tree(&self.tree, &old.entry, Depth::WithCharts))
                    .transpose()?
                    .map(|walk| walk.following(old));
                let parsed = Parsed::new(fresh.as_ref().unwrap_or(old))?;
                let survey = Survey::new(&parsed, walker.settings)?;
                if let Some(setback) =
                    Writer::new(&survey, self, sharing, careful, walker).mend()?
                {
                    return Ok(Err(setback));
                }
                drop(survey);
                drop(parsed);
                walks.extend(fresh);
            }
            if start == (self.tree.digest(), self.written.len()) {
                return Ok(Ok(Some(walks).filter(|walks| !walks.is_empty())));
            }
        }
        bail!("nothing was written, because each change led to another")
    }
}
