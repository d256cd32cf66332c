//! Makes each change of one cluster, so that it takes effect there and nowhere else.
//!
//! An edge goes into the object's own file, if no other build takes that. All else is [generated](wiring).

mod upkeep;
mod wiring;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail};

use super::sharing::Sharing;
use super::{Attempt, UnitIn};
use crate::flux::model::fleet::{Unit, lineage};
use crate::flux::model::substitute::UNKNOWN;
use crate::flux::patch::storing;
use crate::flux::walk::gates::{GateStatus, Judgement};
use crate::flux::walk::survey::Survey;
use crate::flux::walk::walker::Walker;
use crate::k8s::manifest::{Change, Object, View, edited, refuse_sealed};
use crate::syntax::yaml::pointer;

/// This is recorded for a release whose generated gate was removed in order to be made again.
const WAS_GATED: &str = "was gated";

/// A change has not taken effect. `lineage` starts with its unit.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Setback {
    pub lineage: Vec<UnitIn>,
    pub cause: String,
}

/// A change has no place in the checkout. The others are still made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoPlace(String);

pub(super) struct Writer<'a, 'm> {
    survey: &'a Survey<'m>,
    attempt: &'a mut Attempt,
    sharing: &'a Sharing,
    careful: &'a HashSet<UnitIn>,
    walker: &'a Walker<'a>,
    /// How many units each object in a file becomes, by the object's address.
    uses: HashMap<*const Object<'m>, usize>,
    /// The edits of this round, by file.
    edits: BTreeMap<&'m str, Vec<(usize, &'m Object<'m>, Change)>>,
    /// The Kustomizations whose component has been wired in this round.
    wired: HashSet<usize>,
}

impl<'a, 'm> Writer<'a, 'm> {
    pub(super) fn new(
        survey: &'a Survey<'m>,
        attempt: &'a mut Attempt,
        sharing: &'a Sharing,
        careful: &'a HashSet<UnitIn>,
        walker: &'a Walker<'a>,
    ) -> Self {
        let mut uses = HashMap::new();
        for written in survey
            .units()
            .iter()
            .filter_map(|unit| survey.written(unit.declaration))
        {
            *uses.entry(std::ptr::from_ref(written)).or_default() += 1;
        }
        Self {
            survey,
            attempt,
            sharing,
            careful,
            walker,
            uses,
            edits: BTreeMap::new(),
            wired: HashSet::new(),
        }
    }

    /// Writes all that the survey asks for into the attempt's tree.
    pub(super) fn mend(mut self) -> Result<Option<Setback>> {
        match self.write_all() {
            Ok(()) => Ok(None),
            Err(error) => error.downcast().map(Some).context("nothing was written"),
        }
    }

    fn write_all(&mut self) -> Result<()> {
        let survey = self.survey;
        let mut abandoned = Vec::new();
        for unit in 0..survey.units().len() {
            self.or_note(unit, |writer| {
                writer
                    .adopt_components(unit)
                    .map(|folders| abandoned.extend(folders))
            })?;
        }
        // The next round sees the cluster as those changes leave it.
        if abandoned.is_empty() && !self.remove_dangling_waits() {
            for (unit, change) in survey.analysis.changes_by_unit() {
                self.or_note(unit, |writer| writer.change(unit, &change))?;
            }
            for state in &survey.gates {
                self.or_note(state.unit, |writer| writer.gate(state))?;
            }
            (0..survey.units().len()).try_for_each(|unit| self.remove_orphans(unit))?;
        }
        for (file, edits) in std::mem::take(&mut self.edits) {
            let changes: Vec<_> = edits
                .iter()
                .map(|(_, object, change)| (*object, change.clone()))
                .collect();
            let text = edited(edits[0].1.document.source, &changes);
            self.put(
                file,
                &text.map_err(|error| self.setback(edits[0].0, error.to_string()))?,
            );
        }
        abandoned
            .iter()
            .for_each(|folder| self.remove_if_unused(folder));
        Ok(())
    }

    fn or_note(&mut self, unit: usize, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = (self.attempt.tree.clone(), self.attempt.written.clone());
        let Err(error) = write(self) else {
            return Ok(());
        };
        let NoPlace(cause) = error.downcast()?;
        let setback = self.setback(unit, cause);
        // The simple way was tried and failed, so this is a change that could not be proved.
        if setback.lineage.iter().any(|it| self.careful.contains(it)) {
            bail!(setback);
        }
        (self.attempt.tree, self.attempt.written) = before;
        self.attempt
            .notes
            .insert(format!("{} is left as it is: {setback}", self.unit(unit)));
        Ok(())
    }

    fn unit(&self, unit: usize) -> &'a Unit<'m> {
        &self.survey.units()[unit]
    }

    fn key(&self, unit: usize) -> UnitIn {
        (self.survey.entry().to_owned(), self.unit(unit).id.clone())
    }

    fn setback(&self, unit: usize, cause: String) -> Setback {
        Setback {
            lineage: lineage(self.survey.units(), unit)
                .into_iter()
                .map(|it| self.key(it))
                .collect(),
            cause,
        }
    }

    /// Records a change, and fails if it was made before.
    fn once(
        &mut self,
        unit: usize,
        what: &str,
        change: &impl std::fmt::Debug,
    ) -> Result<(), Setback> {
        let cause = format!(
            "{what} of {} does not take effect: a patch of a Kustomization above may undo it",
            self.unit(unit)
        );
        let is_new = self
            .attempt
            .written
            .insert((self.key(unit), format!("{change:?}")));
        if is_new {
            Ok(())
        } else {
            Err(self.setback(unit, cause))
        }
    }

    fn change(&mut self, unit: usize, change: &Change) -> Result<()> {
        let (Change::Set(path, _) | Change::Append(path, _)) = change;
        if format!("{change:?}").contains(UNKNOWN) {
            bail!(NoPlace(
                "what it should wait for has a variable in its name that is not in Git: pass it with --var".to_owned()
            ));
        }
        self.once(
            unit,
            &format!("the change to {}", pointer(path)[1..].replace('/', ".")),
            change,
        )?;
        if self.edit(unit, change) {
            Ok(())
        } else {
            self.generate(unit, "order", change)
        }
    }

    /// Makes the change in the unit's own file, if that reaches this unit alone and no overlay hides it.
    fn edit(&mut self, unit: usize, change: &Change) -> bool {
        let built = self.unit(unit).declaration;
        let (Some(file), Some(written)) = (self.survey.home(built), self.survey.written(built))
        else {
            return false;
        };
        let (Change::Set(path, _) | Change::Append(path, _)) = change;
        let [own, last] =
            [written, built].map(|object| object.value.pointer(&pointer(path)).unwrap_or_default());
        let is_fit = !self.careful.contains(&self.key(unit))
            && !self.sharing.is_shared_file(file)
            && self.uses[&std::ptr::from_ref(written)] == 1
            && (own == last || !own.items().is_empty() && own.items().len() == last.items().len())
            && refuse_sealed(written.document.source).is_ok();
        if is_fit {
            self.edits
                .entry(file)
                .or_default()
                .push((unit, written, change.clone()));
        }
        is_fit
    }

    fn gate(&mut self, state: &Judgement) -> Result<()> {
        let (unit, release) = (state.unit, self.unit(state.unit).release());
        if state.status == GateStatus::Undecided {
            return Ok(());
        }
        let fitting = match &state.fitting {
            Ok(fitting) => fitting,
            Err(cause) if state.is_needed => {
                bail!(NoPlace(format!("no gate can be made: {cause}")))
            }
            Err(_) => return Ok(()),
        };
        let stored: Vec<_> = release.gate_patches().map(|(_, patch)| patch).collect();
        if state.status == GateStatus::Fits {
            return Ok(());
        }
        // The old file goes first. The next round then sees what else the release holds.
        if !stored.is_empty() && self.remove(unit, "gate", state.is_needed)? {
            self.attempt
                .written
                .insert((self.key(unit), WAS_GATED.to_owned()));
            return Ok(());
        }
        let was_gated = self
            .attempt
            .written
            .contains(&(self.key(unit), WAS_GATED.to_owned()));
        let Some(patch) = fitting
            .as_ref()
            .filter(|_| state.is_needed || was_gated && stored.is_empty())
        else {
            return Ok(());
        };
        if stored.len() > 1 {
            bail!(NoPlace(
                "delete all but one of the gates in its spec.postRenderers".to_owned()
            ));
        }
        self.once(unit, "the gate", &patch)?;
        let change = storing(release, patch);
        if stored.is_empty() || !self.edit(unit, &change) {
            self.remove(unit, "gate", false)?;
            self.generate(unit, "gate", &change)?;
        }
        Ok(())
    }
}
