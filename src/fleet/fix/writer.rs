//! Decides where each change of one cluster goes, so that it takes effect there and nowhere else.
//!
//! An edge goes into the object's own file, if no other build takes that. All else is generated, for the
//! Kustomization that applies the object, in one of three ways:
//!
//! - *Late:* as a transformer of the kustomize file at its path, which runs after every patch.
//! - *Early:* as a component in its `spec.components`, where others take that path or it has no such file.
//! - *Marked:* where a patch undoes the early one, the component only marks the object for a late one.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::generated::{self, FOLDER, HEADER, INDEX, Transformers, file_word, is_generated, pointer};
use super::sharing::Sharing;
use super::{Attempt, UnitIn};
use crate::fleet::artifact::Artifacts;
use crate::fleet::gates::GateState;
use crate::fleet::survey::Survey;
use crate::fleet::tree::File;
use crate::fleet::walk::{Job, Walker};
use crate::flux::fleet::{Unit, lineage};
use crate::gates::forms::flux::{comparable, literal_pattern, storing};
use crate::k8s::manifest::{Change, Object, View, edited, refuse_sealed};
use crate::syntax::path;
use crate::syntax::yaml::{self, edit, path};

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

/// The generated folders of one Kustomization, as paths in the checkout.
struct Folders {
    built: String,
    late: String,
    /// The component's folder, and the path by which `spec.components` names it.
    early: Option<(String, String)>,
    /// This starts the name of a marked file, since other builds have theirs in the same folder.
    owner: String,
    has_index: bool,
    is_shared: bool,
}

impl Folders {
    /// The places where the component may be, the nearest first.
    fn components(&self) -> impl Iterator<Item = String> {
        path::ancestors(&self.built).map(|above| path::below(above, &format!("{FOLDER}/{}", self.owner)))
    }
}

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
        for written in survey.units().iter().filter_map(|unit| survey.written(unit.declaration)) {
            *uses.entry(std::ptr::from_ref(written)).or_default() += 1;
        }
        Self { survey, attempt, sharing, careful, walker, uses, edits: BTreeMap::new(), wired: HashSet::new() }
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
        for (unit, change) in survey.analysis.changes_by_unit() {
            self.or_note(unit, |writer| writer.change(unit, &change))?;
        }
        for state in &survey.gates {
            self.or_note(state.unit, |writer| writer.gate(state))?;
        }
        (0..survey.units().len()).try_for_each(|unit| self.remove_orphans(unit))?;
        for (file, edits) in std::mem::take(&mut self.edits) {
            let changes: Vec<_> = edits.iter().map(|(_, object, change)| (*object, change.clone())).collect();
            let text = edited(edits[0].1.document.source, &changes);
            self.put(file, &text.map_err(|error| self.setback(edits[0].0, error.to_string()))?);
        }
        Ok(())
    }

    fn or_note(&mut self, unit: usize, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = (self.attempt.tree.clone(), self.attempt.written.clone());
        let Err(error) = write(self) else { return Ok(()) };
        let NoPlace(cause) = error.downcast()?;
        let setback = self.setback(unit, cause);
        // The simple way was tried and failed, so this is a change that could not be proved.
        if setback.lineage.iter().any(|it| self.careful.contains(it)) {
            bail!(setback);
        }
        (self.attempt.tree, self.attempt.written) = before;
        self.attempt.notes.insert(format!("{} is left as it is: {setback}", self.unit(unit)));
        Ok(())
    }

    fn unit(&self, unit: usize) -> &'a Unit<'m> {
        &self.survey.units()[unit]
    }

    fn key(&self, unit: usize) -> UnitIn {
        (self.survey.entry().to_owned(), self.unit(unit).id.clone())
    }

    fn setback(&self, unit: usize, cause: String) -> Setback {
        Setback { lineage: lineage(self.survey.units(), unit).into_iter().map(|it| self.key(it)).collect(), cause }
    }

    /// Records a change, and fails if it was made before.
    fn once(&mut self, unit: usize, what: &str, change: &impl std::fmt::Debug) -> Result<(), Setback> {
        let cause =
            format!("{what} of {} does not take effect: a patch of a Kustomization above may undo it", self.unit(unit));
        let is_new = self.attempt.written.insert((self.key(unit), format!("{change:?}")));
        if is_new { Ok(()) } else { Err(self.setback(unit, cause)) }
    }

    fn change(&mut self, unit: usize, change: &Change) -> Result<()> {
        let (Change::Set(path, _) | Change::Append(path, _)) = change;
        self.once(unit, &format!("the change to {}", pointer(path)[1..].replace('/', ".")), change)?;
        if self.edit(unit, change) { Ok(()) } else { self.generate(unit, "order", change) }
    }

    /// Makes the change in the unit's own file, if that reaches this unit alone and no overlay hides it.
    fn edit(&mut self, unit: usize, change: &Change) -> bool {
        let built = self.unit(unit).declaration;
        let (Some(file), Some(written)) = (self.survey.home(built), self.survey.written(built)) else { return false };
        let (Change::Set(path, _) | Change::Append(path, _)) = change;
        let [own, last] = [written, built].map(|object| object.value.pointer(&pointer(path)).unwrap_or_default());
        let is_fit = !self.careful.contains(&self.key(unit))
            && !self.sharing.is_shared_file(file)
            && self.uses[&std::ptr::from_ref(written)] == 1
            && (own == last || !own.items().is_empty() && own.items().len() == last.items().len())
            && refuse_sealed(written.document.source).is_ok();
        if is_fit {
            self.edits.entry(file).or_default().push((unit, written, change.clone()));
        }
        is_fit
    }

    fn gate(&mut self, state: &GateState) -> Result<()> {
        let (unit, release) = (state.unit, self.unit(state.unit).release());
        let fitting = match &state.fitting {
            Ok(fitting) => fitting,
            Err(cause) if state.is_needed => bail!(NoPlace(format!("no gate can be made: {cause}"))),
            Err(_) => return Ok(()),
        };
        let stored: Vec<_> = release.gate_patches().map(|(_, patch)| patch).collect();
        let is_current = stored.len() < 2 && comparable(stored.first().copied()) == comparable(fitting.patch.as_ref());
        if is_current && state.fault.is_none() {
            return Ok(());
        }
        // The old file goes first. The next round then sees what else the release holds.
        if !stored.is_empty() && self.remove(unit, "gate", state.is_needed)? {
            self.attempt.written.insert((self.key(unit), WAS_GATED.to_owned()));
            return Ok(());
        }
        let was_gated = self.attempt.written.contains(&(self.key(unit), WAS_GATED.to_owned()));
        let Some(patch) = fitting.patch.as_ref().filter(|_| state.is_needed || was_gated && stored.is_empty()) else {
            return Ok(());
        };
        if stored.len() > 1 {
            bail!(NoPlace("delete all but one of the gates in its spec.postRenderers".to_owned()));
        }
        self.once(unit, "the gate", &patch)?;
        let change = storing(release, patch);
        if stored.is_empty() || !self.edit(unit, &change) {
            self.remove(unit, "gate", false)?;
            self.generate(unit, "gate", &change)?;
        }
        Ok(())
    }

    fn folders(&self, kustomization: usize) -> Option<Folders> {
        let (id, tree) = (&self.unit(kustomization).id, &self.attempt.tree);
        let built = self.sharing.folder_of(self.survey.entry(), id)?;
        let cluster = self.survey.entry().strip_prefix("clusters/").unwrap_or(self.survey.entry());
        let owner = [&cluster.replace('/', "-"), &id.namespace, &id.name].map(|it| file_word(it)).join(".");
        let (has_index, is_shared) = (tree.index_in(built).is_some(), self.sharing.is_shared_folder(built, tree));
        let places = path::ancestors(built).map(|above| path::below(above, &format!("{FOLDER}/{owner}")));
        let mut free =
            places.filter(|it| !self.sharing.would_be_taken(path::parent(it), tree) && (is_shared || !has_index));
        let early = free.find_map(|folder| Some((folder.clone(), self.way_to(kustomization, &folder)?)));
        Some(Folders { built: built.to_owned(), late: path::below(built, FOLDER), early, owner, has_index, is_shared })
    }

    /// The path from a Kustomization's own to a new folder of the checkout, if its source would hold that.
    fn way_to(&self, kustomization: usize, folder: &str) -> Option<String> {
        let Ok(Job::Build(build)) = &self.survey.nodes[kustomization].job else { return None };
        let mut probe = self.attempt.tree.clone();
        probe.files.retain(|name, _| path::file_name(name) == ".sourceignore");
        let name = path::below(folder, INDEX);
        probe.files.insert(name.clone(), File::new(b"", Some(&name)));
        let artifact = Artifacts::new(self.walker.tools, &probe).get(&build.source).ok()?;
        let (inside, _) = artifact.tree.files.iter().find(|(_, file)| file.home.as_deref() == Some(&name))?;
        Some(path::relative(&build.folder, path::parent(inside)))
    }

    fn file_name(&self, unit: usize, topic: &str) -> String {
        let id = &self.unit(unit).id;
        [&id.kind.to_lowercase(), &id.namespace, &id.name, topic, "yaml"].map(file_word).join(".")
    }

    fn generate(&mut self, unit: usize, topic: &str, change: &Change) -> Result<()> {
        let own = self.unit(unit);
        let holder = own.parent.unwrap_or(unit);
        let Some(folders) = self.folders(holder).filter(|_| !own.is_generated) else {
            bail!(NoPlace(format!("it is not in this repository, but comes with {}", self.unit(holder))));
        };
        let name = self.file_name(unit, topic);
        if folders.has_index && !folders.is_shared {
            let steps = Transformers::new(&self.selector(unit, true)).changing(change, &own.declaration.value);
            return self.add_late(&folders, &name, &steps);
        }
        let (Some((folder, way)), false) = (&folders.early, holder == unit) else {
            bail!(NoPlace(format!("no generated file can reach it alone: give ./{} a {INDEX}", folders.built)));
        };
        let mut steps = Transformers::new(&self.selector(unit, false)).changing(change, &own.declaration.value);
        if folders.has_index && self.careful.contains(&self.key(unit)) {
            let marked;
            (steps, marked) = steps.behind_mark(&folders.owner);
            self.add_late(&folders, &format!("{}.{name}", folders.owner), &marked)?;
        }
        self.add(folder, &name, &steps)?;
        let is_listed = |it: &Value| it.text().trim_start_matches("./").trim_end_matches('/') == way;
        if self.unit(holder).spec()["components"].items().iter().any(is_listed) || self.wired.contains(&holder) {
            return Ok(());
        }
        self.change(holder, &Change::Append(path!["spec", "components"], vec![way.clone().into()]))?;
        self.wired.insert(holder);
        Ok(())
    }

    /// kustomize matches an object by its first name or by its present one, and knows no variables.
    fn selector(&self, unit: usize, is_late: bool) -> Value {
        let Unit { id, declaration, parent, .. } = self.unit(unit);
        let written = self.survey.written(declaration).filter(|it| !is_late || it.name().contains("${"));
        let name = literal_pattern(written.unwrap_or(declaration).name());
        let mut selector = json!({"group": declaration.group(), "kind": id.kind, "name": name});
        let is_namesake = |it: &&Unit| it.parent == *parent && it.id.kind == id.kind && it.id.name == id.name;
        if self.survey.units().iter().filter(is_namesake).count() > 1 {
            selector["namespace"] = literal_pattern(&id.namespace).into();
        }
        selector
    }

    fn add_late(&mut self, folders: &Folders, name: &str, steps: &Transformers) -> Result<()> {
        self.add(&folders.late, name, steps)?;
        let index = self.attempt.tree.index_in(&folders.built).unwrap_or_default();
        let source = self.attempt.tree.files[&index].source(&self.walker.repository.shown(&index))?;
        refuse_sealed(&source)?;
        let documents = source.documents();
        let document =
            documents.iter().find(|it| !it.is_empty()).with_context(|| format!("{} is empty", source.name))?;
        let is_listed = |it: &Value| path::join("", it.text()).as_deref() == Some(FOLDER);
        if !yaml::parse(document.body())?["transformers"].items().iter().any(is_listed) {
            let body = edit::append(document.body(), &path!["transformers"], vec![FOLDER.into()]);
            let (start, end) = (document.span.end - document.body().len(), document.span.end);
            let body = body.with_context(|| format!("cannot edit {}", source.name))?;
            self.put(&index, &[&source.text[..start], &body, &source.text[end..]].concat());
        }
        Ok(())
    }

    /// Adds `steps` to a generated file.
    fn add(&mut self, folder: &str, name: &str, steps: &Transformers) -> Result<()> {
        let (file, tree) = (path::below(folder, name), &self.attempt.tree);
        let is_foreign = |it: &str| tree.files.get(it).is_some_and(|it| !is_generated(&it.bytes));
        let is_in_the_way = |it: &&str| is_foreign(it) || tree.left_out.contains_key(*it);
        if let Some(other) = path::ancestors(&file).chain([&*path::below(folder, INDEX)]).find(is_in_the_way) {
            bail!("{} is in the way of a generated file: rename it", self.walker.repository.shown(other));
        }
        let old = tree.files.get(&file).map(|it| String::from_utf8_lossy(&it.bytes).replace("\r\n", "\n"));
        let (old, new) = (old.unwrap_or(HEADER.to_owned()), steps.text(name));
        if !old.contains(&new) {
            self.put(&file, &(old + &new));
        }
        self.list(folder);
        Ok(())
    }

    /// Removes a unit's generated files on a topic, and says whether there were any.
    fn remove(&mut self, unit: usize, topic: &str, even_if_shared: bool) -> Result<bool> {
        let Some(folders) = self.unit(unit).parent.and_then(|holder| self.folders(holder)) else { return Ok(false) };
        let name = self.file_name(unit, topic);
        let late = (even_if_shared || !folders.is_shared).then(|| path::below(&folders.late, &name));
        let marked = path::below(&folders.late, &format!("{}.{name}", folders.owner));
        let early = folders.components().map(|it| path::below(&it, &name));
        let files: Vec<_> = late.into_iter().chain([marked]).chain(early).collect();
        Ok(files.iter().filter(|file| self.delete(file)).count() > 0)
    }

    /// Removes the generated files for units that a Kustomization no longer applies.
    fn remove_orphans(&mut self, holder: usize) -> Result<()> {
        let units = self.survey.units();
        let built =
            self.sharing.folder_of(self.survey.entry(), &units[holder].id).filter(|_| units[holder].render.is_some());
        let has_any =
            |built| path::ancestors(built).any(|it| self.attempt.tree.below(&path::below(it, FOLDER)).next().is_some());
        let Some(folders) = built.filter(|built| has_any(built)).and_then(|_| self.folders(holder)) else {
            return Ok(());
        };
        let children = (0..units.len()).filter(|&unit| units[unit].parent.unwrap_or(unit) == holder);
        let wanted: HashSet<_> =
            children.flat_map(|unit| ["gate", "order"].map(|it| self.file_name(unit, it))).collect();
        let marked = format!("{}.", folders.owner);
        let mut orphans = Vec::new();
        for folder in folders.components().chain([folders.late.clone()]) {
            let is_own = |name: &str| folder != folders.late || !folders.is_shared || name.starts_with(&marked);
            let names = self.attempt.tree.below(&folder).map(|it| it.0).filter(|it| !it.contains('/') && *it != INDEX);
            let unwanted =
                names.filter(|name| is_own(name) && !wanted.contains(name.strip_prefix(&marked).unwrap_or(name)));
            orphans.extend(unwanted.map(|name| path::below(&folder, name)));
        }
        for file in orphans {
            self.delete(&file);
        }
        Ok(())
    }

    fn delete(&mut self, file: &str) -> bool {
        let is_ours = self.attempt.tree.files.get(file).is_some_and(|it| is_generated(&it.bytes));
        if is_ours {
            self.attempt.tree.files.remove(file);
            self.list(path::parent(file));
        }
        is_ours
    }

    /// Brings a generated folder's index up to date.
    fn list(&mut self, folder: &str) {
        let files =
            self.attempt.tree.below(folder).filter(|(name, file)| !name.contains('/') && is_generated(&file.bytes));
        let names: Vec<_> = files.map(|(name, _)| name).filter(|name| *name != INDEX).collect();
        let text = generated::index(&names, path::file_name(folder) != FOLDER);
        self.put(&path::below(folder, INDEX), &text);
    }

    fn put(&mut self, file: &str, text: &str) {
        self.attempt.tree.files.insert(file.to_owned(), File::new(text.as_bytes(), Some(file)));
    }
}

/// This is recorded for a release whose generated gate was removed in order to be made again.
const WAS_GATED: &str = "was gated";
