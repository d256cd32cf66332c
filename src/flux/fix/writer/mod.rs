//! Makes each change of one cluster, so that it takes effect there and nowhere else.
//!
//! An edge goes into the object's own file, if no other build takes that. All else is [generated](wiring).

mod sentinel;
mod upkeep;
mod wiring;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::attempt::{Attempt, Deed, Lessons, Setback, UnitIn};
use super::sharing::Sharing;
use crate::flux::model::fleet::{Home, Unit, lineage};
use crate::flux::model::substitute::has_unknown;
use crate::flux::order::UnitChange;
use crate::flux::patch::{GateStatus, storing};
use crate::flux::walk::gates::Judgement;
use crate::flux::walk::{Survey, Walker};
use crate::k8s::manifest::{Change, Object, View, edited, refuse_sealed};
use crate::syntax::yaml::pointer;

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    /// A change has no place in the checkout. The others are still made.
    #[error("{0}")]
    NoPlace(String),
    /// The attempt has to start again, with a sentinel for this unit that holds its images as they are.
    #[error("the sentinel of {} cannot copy the operator's images", .0.unit.title())]
    ImagesCannotBeCopied(UnitIn),
    /// The attempt has to start again, with no sentinel for this unit.
    #[error("{cause}")]
    UnfitSentinel { unit: UnitIn, cause: String },
    /// The attempt has to start again.
    #[error(transparent)]
    Setback(#[from] Setback),
    #[error(transparent)]
    Fatal(#[from] anyhow::Error),
}

type Written<T = ()> = Result<T, WriteError>;

/// What a generated file is about. A unit has at most one for each.
#[derive(Clone, Copy)]
enum Topic {
    Gate,
    Order,
}

/// A change to an object in the user's own file.
struct OwnEdit<'m> {
    unit: usize,
    written: &'m Object<'m>,
    change: Change,
}

/// One round of writing, for one cluster.
pub(super) struct Writer<'a, 'm> {
    survey: &'a Survey<'m>,
    attempt: &'a mut Attempt,
    sharing: &'a Sharing,
    lessons: &'a Lessons,
    walker: &'a Walker<'a>,
    /// How many units each object in a file becomes, by the object's address.
    uses: HashMap<*const Object<'m>, usize>,
    /// The edits of this round, by file.
    edits: BTreeMap<&'m str, Vec<OwnEdit<'m>>>,
    /// The components that have been wired in this round, each after its Kustomization.
    wired: HashSet<(usize, String)>,
    /// The lists that this round has given to units in charts.
    new_lists: HashSet<(usize, String)>,
}

impl<'a, 'm> Writer<'a, 'm> {
    pub(super) fn new(
        survey: &'a Survey<'m>,
        attempt: &'a mut Attempt,
        sharing: &'a Sharing,
        lessons: &'a Lessons,
        walker: &'a Walker<'a>,
    ) -> Self {
        let mut uses = HashMap::new();
        for written in survey
            .units()
            .iter()
            .filter_map(|unit| survey.parsed.written(unit.declaration))
        {
            *uses.entry(std::ptr::from_ref(written)).or_default() += 1;
        }

        Self {
            survey,
            attempt,
            sharing,
            lessons,
            walker,
            uses,
            edits: BTreeMap::new(),
            wired: HashSet::new(),
            new_lists: HashSet::new(),
        }
    }

    /// Writes all that the survey asks for into the attempt's tree.
    pub(super) fn write_all(mut self) -> Written {
        // After upkeep the survey is out of date, so the rest waits for the next round.
        let abandoned = self.adopt_components()?;
        if abandoned.is_empty() && !self.remove_dangling_waits() {
            for UnitChange { unit, change } in self.survey.analysis.changes() {
                self.or_leave(unit, |writer| writer.change(unit, &change))?;
            }
            for judgement in &self.survey.gates {
                if !matches!(judgement.status, GateStatus::Fits | GateStatus::Undecided) {
                    self.or_leave(judgement.unit, |writer| writer.gate(judgement))?;
                }
            }
            for sentinel in &self.survey.sentinels {
                if !self
                    .lessons
                    .without_sentinel
                    .contains_key(&self.key(sentinel.unit))
                {
                    self.or_leave(sentinel.unit, |writer| writer.sentinel(sentinel))?;
                }
            }
            self.remove_orphans();
        }

        self.make_own_edits()?;
        for folder in abandoned {
            self.remove_if_unused(&folder);
        }
        Ok(())
    }

    fn make_own_edits(&mut self) -> Written {
        for (file, edits) in std::mem::take(&mut self.edits) {
            let changes: Vec<_> = edits
                .iter()
                .map(|edit| (edit.written, edit.change.clone()))
                .collect();
            let text = edited(edits[0].written.document.source, &changes);
            let text = text.map_err(|error| self.setback(edits[0].unit, error.to_string()))?;
            self.attempt.put(file, &text);
        }
        Ok(())
    }

    /// Runs `write`. If that finds no place, the unit is left as it is, with a note.
    fn or_leave(&mut self, unit: usize, write: impl FnOnce(&mut Self) -> Written) -> Written {
        let is_given_up = |unit| self.lessons.given_up.contains_key(&self.key(unit));
        if is_given_up(unit) {
            return Ok(());
        }
        if is_given_up(self.carrier(unit)) {
            let cause = format!(
                "{}, which renders it, cannot be changed",
                self.unit(self.carrier(unit))
            );
            self.attempt.left.insert(self.key(unit), cause);
            return Ok(());
        }

        let before = self.attempt.clone();
        match write(self) {
            Err(WriteError::NoPlace(cause)) => {
                *self.attempt = before;
                self.attempt.left.insert(self.key(unit), cause);
                Ok(())
            }
            result => result,
        }
    }

    fn unit(&self, unit: usize) -> &'a Unit<'m> {
        &self.survey.units()[unit]
    }

    /// The unit in the user's files that takes a change to this one: itself, or the release that renders it.
    fn carrier(&self, unit: usize) -> usize {
        match self.unit(unit).parent {
            Some(parent) if self.unit(unit).home == Home::Chart => parent,
            _ => unit,
        }
    }

    /// The Kustomization that applies that carrier. The root applies itself.
    fn holder(&self, unit: usize) -> usize {
        let carrier = self.carrier(unit);
        self.unit(carrier).parent.unwrap_or(carrier)
    }

    fn key(&self, unit: usize) -> UnitIn {
        UnitIn {
            entry: self.survey.entry().to_owned(),
            unit: self.unit(unit).id.clone(),
        }
    }

    /// Allows the proof to find this unit changed.
    fn record(&mut self, unit: usize, deed: Deed) -> bool {
        self.attempt
            .deeds
            .entry(self.key(self.carrier(unit)))
            .or_default();
        self.attempt.record(self.key(unit), deed)
    }

    fn setback(&self, unit: usize, cause: String) -> Setback {
        let lineage = lineage(self.survey.units(), unit)
            .into_iter()
            .map(|above| self.key(above));
        Setback {
            lineage: lineage.collect(),
            cause,
        }
    }

    /// Records a change, and fails if it was made before.
    fn once(&mut self, unit: usize, what: &str, value: Value) -> Written {
        if self.record(
            unit,
            Deed::Wrote {
                place: what.to_owned(),
                value,
            },
        ) {
            return Ok(());
        }

        let cause = format!(
            "{what} of {} does not take effect: a patch of a Kustomization above may undo it",
            self.unit(unit)
        );
        Err(self.setback(unit, cause).into())
    }

    fn change(&mut self, unit: usize, change: &Change) -> Written {
        let (place, value) = match change {
            Change::Set(place, value) => (place, value.clone()),
            Change::Append(place, items) => (place, items.clone().into()),
        };
        if has_unknown(&value) {
            let cause = "what it should wait for has a variable in its name that is not in Git: pass it with --var";
            return Err(WriteError::NoPlace(cause.to_owned()));
        }

        let field = pointer(place).trim_start_matches('/').replace('/', ".");
        self.once(unit, &format!("the change to {field}"), value)?;
        if self.edit(unit, change) {
            return Ok(());
        }

        // If only care for another change has ruled the plain edit out, then it is that change which has failed.
        match (
            self.generate(unit, Topic::Order, change),
            self.lessons.careful.get(&self.key(unit)),
        ) {
            (Err(WriteError::NoPlace(cause)), Some(undone)) => Err(Setback {
                lineage: undone.clone(),
                cause,
            }
            .into()),
            (result, _) => result,
        }
    }

    /// Makes the change in the unit's own file, if that reaches this unit alone and no overlay hides it.
    fn edit(&mut self, unit: usize, change: &Change) -> bool {
        let (built, parsed) = (self.unit(unit).declaration, self.survey.parsed);
        let (Some(file), Some(written)) = (parsed.home(built), parsed.written(built)) else {
            return false;
        };

        // Variables can change the entries of a list, but not their number.
        let (Change::Set(place, _) | Change::Append(place, _)) = change;
        let [own, last] = [written, built]
            .map(|object| object.value.pointer(&pointer(place)).unwrap_or_default());
        let is_unpatched =
            own == last || !own.items().is_empty() && own.items().len() == last.items().len();
        let reaches_one_unit =
            !self.sharing.is_shared_file(file) && self.uses[&std::ptr::from_ref(written)] == 1;
        let is_sealed = refuse_sealed(written.document.source).is_err();
        if !is_unpatched
            || !reaches_one_unit
            || is_sealed
            || self.lessons.careful.contains_key(&self.key(unit))
        {
            return false;
        }

        self.edits.entry(file).or_default().push(OwnEdit {
            unit,
            written,
            change: change.clone(),
        });
        true
    }

    fn gate(&mut self, judgement: &Judgement) -> Written {
        let (unit, release) = (judgement.unit, self.unit(judgement.unit).release());
        let fitting = match &judgement.fitting {
            Ok(fitting) => fitting,
            Err(cause) if judgement.is_needed => {
                return Err(WriteError::NoPlace(format!("no gate can be made: {cause}")));
            }
            Err(_) => return Ok(()),
        };

        // A generated gate goes first. The next round then sees what else the release holds.
        let stored = release.gate_patches().count();
        if stored > 0 && self.remove_gate(unit, judgement.is_needed) {
            self.record(unit, Deed::RemovedGate);
            return Ok(());
        }

        let was_gated = self.attempt.has_done(&self.key(unit), &Deed::RemovedGate);
        let is_wanted = judgement.is_needed || was_gated && stored == 0;
        let (Some(patch), true) = (fitting, is_wanted) else {
            return Ok(());
        };
        if stored > 1 {
            return Err(WriteError::NoPlace(
                "delete all but one of the gates in its spec.postRenderers".to_owned(),
            ));
        }

        // A gate that the user keeps in the release's own file is replaced there.
        self.once(unit, "the gate", patch.clone())?;
        let change = storing(release, patch);
        if stored == 1 && self.edit(unit, &change) {
            return Ok(());
        }

        self.remove_gate(unit, false);
        self.generate(unit, Topic::Gate, &change)
    }
}
