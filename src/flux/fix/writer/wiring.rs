//! Puts a generated file where it reaches one unit, through the Kustomization that applies that unit.
//!
//! - *Late:* as a transformer of the kustomize file at its path, which runs after every patch.
//! - *Early:* as a component in its `spec.components`, where others take that path or it has no such file.
//! - *Marked:* where a patch undoes the early one, the component only marks the object for a late one.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{NoPlace, Writer};
use crate::flux::fix::generated::{
    self, FOLDER, HEADER, INDEX, Transformers, file_word, is_generated,
};
use crate::flux::model::fleet::Unit;
use crate::flux::patch::literal_pattern;
use crate::flux::walk::artifact::Artifacts;
use crate::k8s::manifest::{Change, View, refuse_sealed};
use crate::repo::tree::File;
use crate::syntax::path;
use crate::syntax::yaml::{self, edit, path};

/// The generated folders of one Kustomization, as paths in the checkout.
pub(super) struct Folders {
    pub built: String,
    pub late: String,
    /// The component's folder, and the path by which `spec.components` names it.
    pub early: Option<(String, String)>,
    /// This starts the name of a marked file, since other builds have theirs in the same folder.
    pub owner: String,
    has_index: bool,
    pub is_shared: bool,
}

impl Folders {
    /// The places where the component may be, the nearest first.
    pub(super) fn components(&self) -> impl Iterator<Item = String> {
        path::ancestors(&self.built)
            .map(|above| path::below(above, &format!("{FOLDER}/{}", self.owner)))
    }
}

impl Writer<'_, '_> {
    pub(super) fn folders(&self, kustomization: usize) -> Option<Folders> {
        let (id, tree) = (&self.unit(kustomization).id, &self.attempt.tree);
        let built = self.sharing.folder_of(self.survey.entry(), id)?;
        let cluster = self
            .survey
            .entry()
            .strip_prefix("clusters/")
            .unwrap_or(self.survey.entry());
        let owner = [&cluster.replace('/', "-"), &id.namespace, &id.name]
            .map(|it| file_word(it))
            .join(".");
        let (has_index, is_shared) = (
            tree.index_in(built).is_some(),
            self.sharing.is_shared_folder(built, tree),
        );
        let places =
            path::ancestors(built).map(|above| path::below(above, &format!("{FOLDER}/{owner}")));
        let mut free = places.filter(|it| {
            !self.sharing.would_be_taken(path::parent(it), tree) && (is_shared || !has_index)
        });
        let early =
            free.find_map(|folder| Some((folder.clone(), self.way_to(kustomization, &folder)?)));
        Some(Folders {
            built: built.to_owned(),
            late: path::below(built, FOLDER),
            early,
            owner,
            has_index,
            is_shared,
        })
    }

    /// The path from a Kustomization's own to a new folder of the checkout, if its source would hold that.
    fn way_to(&self, kustomization: usize, folder: &str) -> Option<String> {
        let build = self.survey.nodes[kustomization].build()?;
        let mut probe = self.attempt.tree.clone();
        probe
            .files
            .retain(|name, _| path::file_name(name) == ".sourceignore");
        let name = path::below(folder, INDEX);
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

    pub(super) fn file_name(&self, unit: usize, topic: &str) -> String {
        let id = &self.unit(unit).id;
        [
            &id.kind.to_lowercase(),
            &id.namespace,
            &id.name,
            topic,
            "yaml",
        ]
        .map(file_word)
        .join(".")
    }

    pub(super) fn generate(&mut self, unit: usize, topic: &str, change: &Change) -> Result<()> {
        let own = self.unit(unit);
        let holder = own.parent.unwrap_or(unit);
        let Some(folders) = self.folders(holder).filter(|_| !own.is_generated) else {
            bail!(NoPlace(format!(
                "it is not in this repository, but comes with {}",
                self.unit(holder)
            )));
        };
        let name = self.file_name(unit, topic);
        if folders.has_index && !folders.is_shared {
            let steps = Transformers::new(&self.selector(unit, true))
                .changing(change, &own.declaration.value);
            return self.add_late(&folders, &name, &steps);
        }
        let (Some((folder, way)), false) = (&folders.early, holder == unit) else {
            bail!(NoPlace(format!(
                "no generated file can reach it alone: give ./{} a {INDEX}",
                folders.built
            )));
        };
        let mut steps =
            Transformers::new(&self.selector(unit, false)).changing(change, &own.declaration.value);
        if folders.has_index && self.careful.contains(&self.key(unit)) {
            let marked;
            (steps, marked) = steps.behind_mark(&folders.owner);
            self.add_late(&folders, &format!("{}.{name}", folders.owner), &marked)?;
        }
        self.add(folder, &name, &steps)?;
        let is_listed =
            |it: &Value| it.text().trim_start_matches("./").trim_end_matches('/') == way;
        if self.unit(holder).spec()["components"]
            .items()
            .iter()
            .any(is_listed)
            || self.wired.contains(&holder)
        {
            return Ok(());
        }
        self.change(
            holder,
            &Change::Append(path!["spec", "components"], vec![way.clone().into()]),
        )?;
        self.wired.insert(holder);
        Ok(())
    }

    /// kustomize matches an object by its first name or by its present one, and knows no variables.
    fn selector(&self, unit: usize, is_late: bool) -> Value {
        let Unit {
            id,
            declaration,
            parent,
            ..
        } = self.unit(unit);
        let written = self
            .survey
            .written(declaration)
            .filter(|it| !is_late || it.name().contains("${"));
        let name = literal_pattern(written.unwrap_or(declaration).name());
        let mut selector = json!({"group": declaration.group(), "kind": id.kind, "name": name});
        let is_namesake =
            |it: &&Unit| it.parent == *parent && it.id.kind == id.kind && it.id.name == id.name;
        if self.survey.units().iter().filter(is_namesake).count() > 1 {
            selector["namespace"] = literal_pattern(&id.namespace).into();
        }
        selector
    }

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
        let document = documents
            .iter()
            .find(|it| !it.is_empty())
            .with_context(|| format!("{} is empty", source.name))?;
        let is_listed = |it: &Value| path::join("", it.text()).as_deref() == Some(FOLDER);
        if !yaml::parse(document.body())?["transformers"]
            .items()
            .iter()
            .any(is_listed)
        {
            let body = edit::append(document.body(), &path!["transformers"], vec![FOLDER.into()]);
            let (start, end) = (document.span.end - document.body().len(), document.span.end);
            let body = body.with_context(|| format!("cannot edit {}", source.name))?;
            self.put(
                &index,
                &[&source.text[..start], &body, &source.text[end..]].concat(),
            );
        }
        Ok(())
    }

    /// Adds `steps` to a generated file.
    fn add(&mut self, folder: &str, name: &str, steps: &Transformers) -> Result<()> {
        let (file, tree) = (path::below(folder, name), &self.attempt.tree);
        let is_foreign = |it: &str| {
            tree.files
                .get(it)
                .is_some_and(|it| !is_generated(&it.bytes))
        };
        let is_in_the_way = |it: &&str| is_foreign(it) || tree.left_out.contains_key(*it);
        if let Some(other) = path::ancestors(&file)
            .chain([&*path::below(folder, INDEX)])
            .find(is_in_the_way)
        {
            bail!(
                "{} is in the way of a generated file: rename it",
                self.walker.repository.shown(other)
            );
        }
        let old = tree
            .files
            .get(&file)
            .map(|it| String::from_utf8_lossy(&it.bytes).replace("\r\n", "\n"));
        let (old, new) = (old.unwrap_or(HEADER.to_owned()), steps.text(name));
        if !old.contains(&new) {
            self.put(&file, &(old + &new));
        }
        self.list(folder);
        Ok(())
    }

    /// Removes a unit's generated files on a topic, and says whether there were any.
    pub(super) fn remove(
        &mut self,
        unit: usize,
        topic: &str,
        even_if_shared: bool,
    ) -> Result<bool> {
        let Some(folders) = self
            .unit(unit)
            .parent
            .and_then(|holder| self.folders(holder))
        else {
            return Ok(false);
        };
        let name = self.file_name(unit, topic);
        let late =
            (even_if_shared || !folders.is_shared).then(|| path::below(&folders.late, &name));
        let marked = path::below(&folders.late, &format!("{}.{name}", folders.owner));
        let early = folders.components().map(|it| path::below(&it, &name));
        let files: Vec<_> = late.into_iter().chain([marked]).chain(early).collect();
        Ok(files.iter().filter(|file| self.delete(file)).count() > 0)
    }

    pub(super) fn delete(&mut self, file: &str) -> bool {
        let is_ours = self
            .attempt
            .tree
            .files
            .get(file)
            .is_some_and(|it| is_generated(&it.bytes));
        if is_ours {
            self.attempt.tree.files.remove(file);
            self.list(path::parent(file));
        }
        is_ours
    }

    /// Brings a generated folder's index up to date.
    pub(super) fn list(&mut self, folder: &str) {
        let files = self
            .attempt
            .tree
            .below(folder)
            .filter(|(name, file)| !name.contains('/') && is_generated(&file.bytes));
        let names: Vec<_> = files
            .map(|(name, _)| name)
            .filter(|name| *name != INDEX)
            .collect();
        let text = generated::index(&names, path::file_name(folder) != FOLDER);
        self.put(&path::below(folder, INDEX), &text);
    }

    pub(super) fn put(&mut self, file: &str, text: &str) {
        self.attempt
            .tree
            .files
            .insert(file.to_owned(), File::new(text.as_bytes(), Some(file)));
    }
}
