//! Keeps earlier generated files in step with a repository in which things are renamed, copied and removed.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::wiring::Folders;
use super::{Topic, WriteError, Writer, Written};
use crate::flux::fix::attempt::Deed;
use crate::flux::fix::generated::{self, FOLDER, INDEX, is_generated};
use crate::flux::patch::SENTINEL_SUFFIX;
use crate::k8s::manifest::{Change, View};
use crate::syntax::path;
use crate::syntax::stream::Source;
use crate::syntax::yaml::{path, pointer};

/// A generated component that a Kustomization lists under another name than its own.
struct Foreign {
    /// Its place in `spec.components`, and what stands there.
    place: usize,
    way: String,
    folder: String,
}

impl Writer<'_, '_> {
    /// Gives each Kustomization its own copy of a component that was generated under another name, as after a rename or
    /// in a copy of a cluster. Returns the folders that they no longer take.
    pub(super) fn adopt_components(&mut self) -> Written<Vec<String>> {
        let mut abandoned = Vec::new();
        for holder in 0..self.survey.units().len() {
            if let Some(folders) = self.folders(holder)
                && let Some(foreign) = self.foreign_component(holder, &folders)
            {
                self.or_leave(holder, |writer| {
                    abandoned.extend(writer.adopt(holder, &folders, foreign)?);
                    Ok(())
                })?;
            }
        }
        Ok(abandoned)
    }

    fn foreign_component(&self, holder: usize, folders: &Folders) -> Option<Foreign> {
        let listed = self.unit(holder).spec()["components"]
            .items()
            .iter()
            .map(View::text);
        listed.enumerate().find_map(|(place, way)| {
            let folder = path::join(&folders.built, way)?;
            self.attempt.generated(&path::below(&folder, INDEX))?;

            let is_foreign =
                !folder.ends_with(SENTINEL_SUFFIX) && folders.components().all(|own| own != folder);
            is_foreign.then(|| Foreign {
                place,
                way: way.to_owned(),
                folder,
            })
        })
    }

    fn adopt(&mut self, holder: usize, folders: &Folders, old: Foreign) -> Written<Option<String>> {
        let Some(new) = self.component(holder, folders) else {
            return Ok(None);
        };

        let is_new =
            |way: &Value| path::join(&folders.built, way.text()).as_ref() == Some(&new.folder);
        let lists_both = self.unit(holder).spec()["components"]
            .items()
            .iter()
            .any(is_new);
        let renaming = Change::Set(
            path!["spec", "components", old.place],
            new.way.clone().into(),
        );
        if lists_both || !self.edit(holder, &renaming) {
            let cause = format!(
                "{} was generated for another Kustomization: take it out of spec.components",
                old.way
            );
            return Err(WriteError::NoPlace(cause));
        }

        for (name, file) in self.attempt.tree.subtree(&old.folder).files {
            if !name.contains('/') {
                self.attempt.put(
                    &path::below(&new.folder, &name),
                    &String::from_utf8_lossy(&file.bytes),
                );
            }
        }

        self.attempt.dropped.push(old.way.into());
        for (place, unit) in self.survey.units().iter().enumerate() {
            if place == holder || unit.parent == Some(holder) {
                self.record(place, Deed::Tidied);
            }
        }
        Ok(Some(old.folder))
    }

    /// A cluster that was not walked may still take the folder, so any mention of its name keeps it.
    pub(super) fn remove_if_unused(&mut self, folder: &str) {
        let mention = format!("{FOLDER}/{}", path::file_name(folder));
        let files = &mut self.attempt.tree.files;
        if !files.values().any(|file| file.contains(&mention)) {
            files.retain(|name, file| {
                path::within(name, folder).is_none() || !is_generated(&file.bytes)
            });
        }
    }

    /// Removes each generated edge and health check whose unit is gone, and says whether there was one.
    pub(super) fn remove_dangling_waits(&mut self) -> bool {
        // A chart that was not rendered may declare the unit, and an unknown name may be its name.
        if self
            .survey
            .units()
            .iter()
            .any(|unit| unit.render.is_none() || unit.id.is_unknown())
        {
            return false;
        }

        let mut has_removed = false;
        for reference in self.survey.analysis.surely_dangling() {
            let unit = reference.from();
            let entry = self
                .unit(unit)
                .declaration
                .value
                .pointer(&pointer(&reference.path))
                .unwrap_or_default();
            for file in self.own_order_files(unit) {
                if self.remove_wait(unit, &file, entry) {
                    self.attempt.dropped.push(entry.clone());
                    self.record(unit, Deed::Tidied);
                    has_removed = true;
                }
            }
        }
        has_removed
    }

    fn own_order_files(&self, unit: usize) -> Vec<String> {
        let Some(folders) = self.folders(self.holder(unit)) else {
            return Vec::new();
        };

        let mut own: Vec<_> = folders.components().collect();
        if !folders.is_shared {
            own.push(folders.late);
        }
        own.iter()
            .map(|folder| path::below(folder, &self.file_name(unit, Topic::Order)))
            .collect()
    }

    fn remove_wait(&mut self, unit: usize, file: &str, entry: &Value) -> bool {
        let Some(text) = self.attempt.generated(file) else {
            return false;
        };

        // The patches for a unit in a chart build on each other, so the next round makes them all anew.
        if self.carrier(unit) != unit {
            return text.contains(&format!("name: {}\n", entry["name"].text()))
                && self.delete(file);
        }

        match generated::without_adding(
            &Source {
                name: file.to_owned(),
                text,
            },
            entry,
        ) {
            Some(rest) if rest.contains("---") => {
                self.attempt.put(file, &rest);
                true
            }
            Some(_) => self.delete(file),
            None => false,
        }
    }

    /// Removes the generated files for units that their Kustomization no longer applies.
    pub(super) fn remove_orphans(&mut self) {
        let mut held: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for unit in 0..self.survey.units().len() {
            held.entry(unit).or_default();
            held.entry(self.holder(unit)).or_default().push(unit);
        }

        for (holder, units) in held {
            // A unit with an unknown name may be the one that a file was made for.
            let is_known = self.unit(holder).render.is_some()
                && !units.iter().any(|&unit| self.unit(unit).id.is_unknown());
            if is_known && let Some(folders) = self.folders(holder) {
                self.remove_orphans_in(&folders, &units);
            }
        }
    }

    fn remove_orphans_in(&mut self, folders: &Folders, units: &[usize]) {
        let wanted: HashSet<_> = units
            .iter()
            .flat_map(|&unit| [Topic::Gate, Topic::Order].map(|topic| self.file_name(unit, topic)))
            .collect();
        let is_wanted = |name: &str| {
            // A release that was not rendered may still hold the unit that the file is for.
            let may_hold_it = |&unit: &usize| {
                self.unit(unit).render.is_none() && name.starts_with(&self.file_stem(unit))
            };
            wanted.contains(name) || units.iter().any(may_hold_it)
        };

        let marked = format!("{}.", folders.owner);
        let mut orphans = Vec::new();
        for folder in folders.components().chain([folders.late.clone()]) {
            let has_others_files = folder == folders.late && folders.is_shared;
            for (name, _) in self
                .attempt
                .tree
                .below(&folder)
                .filter(|(name, _)| generated::is_listed(name))
            {
                let is_own = !has_others_files || name.starts_with(&marked);
                if is_own && !is_wanted(name.strip_prefix(&marked).unwrap_or(name)) {
                    orphans.push((path::below(&folder, name), name.to_owned()));
                }
            }
        }

        for (file, name) in orphans {
            // The file of a unit that has left a chart has changed the release of that chart.
            if self.delete(&file)
                && let Some(&carrier) = units
                    .iter()
                    .find(|&&unit| name.contains(&self.file_stem(unit)))
            {
                self.record(carrier, Deed::Tidied);
            }
        }
    }
}
