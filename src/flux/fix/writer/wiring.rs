//! Puts a generated file where it reaches one unit, through the Kustomization that applies that unit.
//!
//! - *Late:* as a transformer of the kustomize file at its path, which runs after every patch.
//! - *Early:* as a component in its `spec.components`, where others take that path or it has no such file.
//! - *Marked:* where a patch undoes the early one, the component only marks the object for a late one.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{Topic, WriteError, Writer, Written};
use crate::flux::fix::generated::{
    self, ATTRIBUTES, FOLDER, HEADER, INDEX, Transformers, file_word, is_generated,
};
use crate::flux::fix::nested;
use crate::flux::model::fleet::{Home, Unit};
use crate::flux::patch::literal_pattern;
use crate::flux::walk::artifact::Artifacts;
use crate::k8s::manifest::{Change, View, refuse_sealed};
use crate::repo::tree::{File, Tree};
use crate::syntax::path;
use crate::syntax::yaml::{self, edit, path, pointer};

/// The generated folders of one Kustomization, as paths in the checkout.
pub(super) struct Folders {
    pub built: String,
    pub late: String,
    /// This names the component. It also starts the name of a marked file, since other builds have theirs beside it.
    pub owner: String,
    has_index: bool,
    pub is_shared: bool,
}

pub(super) struct Component {
    pub folder: String,
    /// The path by which `spec.components` names it.
    pub way: String,
}

impl Folders {
    /// The places where the component may be, the nearest first.
    pub(super) fn components(&self) -> impl Iterator<Item = String> {
        path::ancestors(&self.built)
            .map(|above| path::below(above, &format!("{FOLDER}/{}", self.owner)))
    }

    fn is_late_enough(&self) -> bool {
        self.has_index && !self.is_shared
    }
}

/// Whether a transformer runs before or after the kustomize file at the path has renamed the objects.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Early,
    Late,
}

impl Writer<'_, '_> {
    pub(super) fn folders(&self, kustomization: usize) -> Option<Folders> {
        let (id, tree) = (&self.unit(kustomization).id, &self.attempt.tree);
        let entry = self.survey.entry();
        let built = self.sharing.folder_of(entry, id)?;

        let cluster = entry
            .strip_prefix("clusters/")
            .unwrap_or(entry)
            .replace('/', "-");
        Some(Folders {
            built: built.to_owned(),
            late: path::below(built, FOLDER),
            owner: [&cluster, &id.namespace, &id.name]
                .map(|word| file_word(word))
                .join("."),
            has_index: tree.index_in(built).is_some(),
            is_shared: self.sharing.is_shared_folder(built, tree),
        })
    }

    /// The place for a Kustomization's transformers, where its own kustomize file cannot take them.
    pub(super) fn component(&self, kustomization: usize, folders: &Folders) -> Option<Component> {
        if folders.is_late_enough() {
            return None;
        }

        self.first_usable(kustomization, folders.components())
    }

    /// The first of these places for a component that no scan takes and that the Kustomization's source holds.
    pub(super) fn first_usable(
        &self,
        kustomization: usize,
        places: impl Iterator<Item = String>,
    ) -> Option<Component> {
        let mut free = places.filter(|folder| {
            !self
                .sharing
                .would_be_taken(path::parent(folder), &self.attempt.tree)
        });
        free.find_map(|folder| {
            Some(Component {
                way: self.way_to(kustomization, &folder)?,
                folder,
            })
        })
    }

    /// The path from a Kustomization's own to a new folder of the checkout, if its source would hold that.
    fn way_to(&self, kustomization: usize, folder: &str) -> Option<String> {
        let build = self.survey.parsed.nodes[kustomization].build()?;

        // One file is sent through the source, to see where it ends up.
        let name = path::below(folder, INDEX);
        let ignore_files = self
            .attempt
            .tree
            .files
            .iter()
            .filter(|(name, _)| path::file_name(name) == ".sourceignore");
        let mut probe = Tree::default();
        probe
            .files
            .extend(ignore_files.map(|(name, file)| (name.clone(), file.clone())));
        probe
            .files
            .insert(name.clone(), File::new(b"", Some(&name)));

        let artifact = Artifacts::new(self.walker.tools, &probe)
            .get(&build.source)
            .ok()?;
        let (inside, _) = artifact
            .files
            .iter()
            .find(|(_, file)| file.home.as_deref() == Some(&name))?;
        Some(path::relative(&build.folder, path::parent(inside)))
    }

    /// What the names of a unit's files start with. For a unit in a chart, that starts with its parent's.
    pub(super) fn file_stem(&self, unit: usize) -> String {
        let id = &self.unit(unit).id;
        let own = [&id.kind.name().to_lowercase(), &id.namespace, &id.name]
            .map(|word| file_word(word))
            .join(".");

        let carrier = self.carrier(unit);
        if carrier == unit {
            format!("{own}.")
        } else {
            format!("{}{own}.", self.file_stem(carrier))
        }
    }

    pub(super) fn file_name(&self, unit: usize, topic: Topic) -> String {
        match topic {
            Topic::Gate => self.file_stem(unit) + "gate.yaml",
            Topic::Order => self.file_stem(unit) + "order.yaml",
        }
    }

    pub(super) fn generate(&mut self, unit: usize, topic: Topic, change: &Change) -> Written {
        let (carrier, holder) = (self.carrier(unit), self.holder(unit));
        let (Home::File, Some(folders)) = (self.unit(carrier).home, self.folders(holder)) else {
            return Err(WriteError::NoPlace(format!(
                "it is not in this repository, but comes with {}",
                self.unit(holder)
            )));
        };

        let name = self.file_name(unit, topic);
        let change = if carrier == unit {
            change.clone()
        } else {
            self.through_parent(unit, change)
        };
        let built = &self.unit(carrier).declaration.value;
        if folders.is_late_enough() {
            let steps = Transformers::making(&change, self.selector(carrier, Stage::Late), built);
            return Ok(self.add_late(&folders, &name, &steps)?);
        }

        // The root cannot name a component that changes its own declaration.
        let Some(component) = self
            .component(holder, &folders)
            .filter(|_| holder != carrier)
        else {
            return Err(WriteError::NoPlace(format!(
                "no generated file can reach it alone: give ./{} a {INDEX}",
                folders.built
            )));
        };

        let mut steps = Transformers::making(&change, self.selector(carrier, Stage::Early), built);
        if folders.has_index && self.lessons.careful.contains_key(&self.key(unit)) {
            let marking = steps.put_behind_mark(&folders.owner);
            self.add_late(&folders, &format!("{}.{name}", folders.owner), &steps)?;
            steps = marking;
        }
        self.add(&component.folder, &name, &steps)?;
        self.wire(holder, component.way)
    }

    fn through_parent(&mut self, unit: usize, change: &Change) -> Change {
        let declaration = self.unit(unit).declaration;
        let (Change::Set(place, _) | Change::Append(place, _)) = change;

        let is_rendered = declaration
            .value
            .pointer(&pointer(place))
            .is_some_and(Value::is_array);
        let is_added_already = !self.new_lists.insert((unit, pointer(place)));
        nested::through_parent(declaration, change, is_rendered || is_added_already)
    }

    /// Lists a component in a Kustomization's `spec.components`, unless it is there.
    pub(super) fn wire(&mut self, holder: usize, way: String) -> Written {
        let is_it =
            |entry: &Value| entry.text().trim_start_matches("./").trim_end_matches('/') == way;
        if self.unit(holder).spec()["components"]
            .items()
            .iter()
            .any(is_it)
            || self.wired.contains(&(holder, way.clone()))
        {
            return Ok(());
        }

        if self.lessons.given_up.contains_key(&self.key(holder)) {
            return Err(WriteError::NoPlace(format!(
                "{} cannot take a component",
                self.unit(holder)
            )));
        }
        if self.unit(holder).parent.is_none() && self.unit(holder).home != Home::File {
            let entry = self.survey.entry();
            return Err(WriteError::NoPlace(format!(
                "no file holds the entry's Kustomization: give ./{entry} a {INDEX}"
            )));
        }

        self.change(
            holder,
            &Change::Append(path!["spec", "components"], vec![way.clone().into()]),
        )?;
        self.wired.insert((holder, way));
        Ok(())
    }

    /// kustomize matches an object by its first name or by its present one, and knows no variables.
    fn selector(&self, unit: usize, stage: Stage) -> Value {
        let Unit {
            id,
            declaration,
            parent,
            ..
        } = self.unit(unit);
        let name = match self.survey.parsed.written(declaration) {
            Some(written) if stage == Stage::Early || written.name().contains("${") => {
                written.name()
            }
            _ => declaration.name(),
        };
        let mut selector = json!({"group": id.kind.group(), "kind": id.kind.name(), "name": literal_pattern(name)});

        let is_namesake = |other: &&Unit| {
            other.parent == *parent && other.id.kind == id.kind && other.id.name == id.name
        };
        if self.survey.units().iter().filter(is_namesake).count() > 1 {
            selector["namespace"] = literal_pattern(&id.namespace).into();
        }
        selector
    }

    /// Adds `steps` to a file in the late folder, and that folder to the `transformers` of the user's kustomize file.
    fn add_late(&mut self, folders: &Folders, name: &str, steps: &Transformers) -> Result<()> {
        self.add(&folders.late, name, steps)?;

        let index = self
            .attempt
            .tree
            .index_in(&folders.built)
            .unwrap_or_default();
        let source =
            self.attempt.tree.files[&index].source(&self.walker.repository.shown(&index))?;
        refuse_sealed(&source)?;
        let documents = source.documents();
        let document = documents.iter().find(|document| !document.is_empty());
        let document = document.with_context(|| format!("{} is empty", source.name))?;

        let is_ours = |entry: &Value| path::join("", entry.text()).as_deref() == Some(FOLDER);
        if yaml::parse(document.body())?["transformers"]
            .items()
            .iter()
            .any(is_ours)
        {
            return Ok(());
        }

        let body = edit::append(document.body(), &path!["transformers"], vec![FOLDER.into()]);
        let body = body.with_context(|| format!("cannot edit {}", source.name))?;
        let (start, end) = (document.span.end - document.body().len(), document.span.end);
        self.attempt.put(
            &index,
            &[&source.text[..start], &body, &source.text[end..]].concat(),
        );
        Ok(())
    }

    /// Adds `steps` to a generated file.
    fn add(&mut self, folder: &str, name: &str, steps: &Transformers) -> Result<()> {
        let (file, index) = (path::below(folder, name), path::below(folder, INDEX));
        if let Some(other) = path::ancestors(&file)
            .chain([&*index])
            .find(|place| self.is_the_users(place))
        {
            bail!(
                "{} is in the way of a generated file: rename it",
                self.walker.repository.shown(other)
            );
        }

        let old = self.attempt.generated(&file).unwrap_or(HEADER.to_owned());
        let new = steps.text(name);
        if !old.contains(&new) {
            self.attempt.put(&file, &(old + &new));
        }

        let attributes = path::below(folder, ATTRIBUTES);
        if !self.attempt.tree.files.contains_key(&attributes) && !self.is_the_users(&attributes) {
            self.attempt.put(&attributes, &generated::attributes());
        }
        self.update_index(folder);
        Ok(())
    }

    pub(super) fn is_the_users(&self, place: &str) -> bool {
        let tree = &self.attempt.tree;
        tree.left_out.contains_key(place)
            || tree
                .files
                .get(place)
                .is_some_and(|file| !is_generated(&file.bytes))
    }

    /// Removes a unit's generated gate, and says whether there was one. A late file in a shared folder also serves
    /// other builds, so it goes only if the gate `is_faulty`.
    pub(super) fn remove_gate(&mut self, unit: usize, is_faulty: bool) -> bool {
        let Some(folders) = self.folders(self.holder(unit)) else {
            return false;
        };

        let name = self.file_name(unit, Topic::Gate);
        let mut files: Vec<_> = folders
            .components()
            .map(|folder| path::below(&folder, &name))
            .collect();
        files.push(path::below(
            &folders.late,
            &format!("{}.{name}", folders.owner),
        ));
        if is_faulty || !folders.is_shared {
            files.push(path::below(&folders.late, &name));
        }
        files.iter().filter(|file| self.delete(file)).count() > 0
    }

    /// Deletes a file if it is a generated one, and says whether it was.
    pub(super) fn delete(&mut self, file: &str) -> bool {
        if self.attempt.generated(file).is_none() {
            return false;
        }

        self.attempt.tree.files.remove(file);
        self.update_index(path::parent(file));
        true
    }

    fn update_index(&mut self, folder: &str) {
        let files = self.attempt.tree.below(folder);
        let ours =
            files.filter(|(name, file)| generated::is_listed(name) && is_generated(&file.bytes));
        let names: Vec<_> = ours.map(|(name, _)| name).collect();

        let text = if path::file_name(folder) == FOLDER {
            generated::transformers_index(&names)
        } else {
            generated::component_index(&names)
        };
        self.attempt.put(&path::below(folder, INDEX), &text);
    }
}
