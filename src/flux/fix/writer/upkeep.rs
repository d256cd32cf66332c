//! Keeps earlier generated files in step with a repository in which things are renamed, copied and removed.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::{NoPlace, Writer};
use crate::flux::fix::generated::{self, FOLDER, INDEX, is_generated};
use crate::flux::model::fleet::Unit;
use crate::flux::model::substitute::UNKNOWN;
use crate::k8s::manifest::{Change, View};
use crate::syntax::path;
use crate::syntax::yaml::{path, pointer};

fn has_unknown_name(unit: &Unit) -> bool {
    unit.id.to_string().contains(UNKNOWN)
}

impl Writer<'_, '_> {
    /// Gives a Kustomization its own copy of a component that was generated under another name, as after a rename or
    /// in a copy of a cluster. Returns the folders that it no longer takes.
    pub(super) fn adopt_components(&mut self, holder: usize) -> Result<Vec<String>> {
        let listed = self.unit(holder).spec()["components"]
            .items()
            .iter()
            .map(View::text)
            .enumerate();
        let listed: Vec<_> = listed.filter(|(_, way)| way.contains(FOLDER)).collect();
        let Some(folders) = listed.first().and_then(|_| self.folders(holder)) else {
            return Ok(Vec::new());
        };
        let is_foreign = |folder: &String| {
            let index = self.attempt.tree.files.get(&path::below(folder, INDEX));
            index.is_some_and(|it| is_generated(&it.bytes))
                && !folders.components().any(|own| own == *folder)
        };
        let mut foreign = listed.iter().filter_map(|&(place, way)| {
            Some((
                place,
                way,
                path::join(&folders.built, way).filter(is_foreign)?,
            ))
        });
        let (Some((place, old_way, old)), Some((new, new_way))) = (foreign.next(), &folders.early)
        else {
            return Ok(Vec::new());
        };
        let is_own_listed = listed
            .iter()
            .any(|(_, way)| path::join(&folders.built, way).as_ref() == Some(new));
        if is_own_listed
            || !self.edit(
                holder,
                &Change::Set(path!["spec", "components", place], new_way.clone().into()),
            )
        {
            bail!(NoPlace(format!(
                "{old_way} was generated for another Kustomization: take it out of spec.components"
            )));
        }
        let files = self
            .attempt
            .tree
            .below(&old)
            .filter(|(name, _)| !name.contains('/'));
        let files: Vec<_> = files
            .map(|(name, file)| {
                (
                    path::below(new, name),
                    String::from_utf8_lossy(&file.bytes).into_owned(),
                )
            })
            .collect();
        files.iter().for_each(|(name, text)| self.put(name, text));
        self.attempt.dropped.push(old_way.into());
        let units = self.survey.units();
        for unit in
            (0..units.len()).filter(|&unit| unit == holder || units[unit].parent == Some(holder))
        {
            self.attempt
                .written
                .insert((self.key(unit), format!("adopted {old}")));
        }
        Ok(vec![old])
    }

    /// A cluster that was not walked may still take the folder, so any mention of its name keeps it.
    pub(super) fn remove_if_unused(&mut self, folder: &str) {
        let name = format!("{FOLDER}/{}", path::file_name(folder));
        let files = &mut self.attempt.tree.files;
        if !files
            .values()
            .any(|file| memchr::memmem::find(&file.bytes, name.as_bytes()).is_some())
        {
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
            .any(|unit| unit.render.is_none() || has_unknown_name(unit))
        {
            return false;
        }
        let before = self.attempt.dropped.len();
        for reference in self.survey.analysis.surely_dangling() {
            let unit = self.unit(reference.from);
            let entry = unit
                .declaration
                .value
                .pointer(&pointer(&reference.path))
                .unwrap_or_default();
            let Some(folders) = self.folders(unit.parent.unwrap_or(reference.from)) else {
                continue;
            };
            let late = (!folders.is_shared).then(|| folders.late.clone());
            for folder in folders.components().chain(late) {
                let name = path::below(&folder, &self.file_name(reference.from, "order"));
                let file = self
                    .attempt
                    .tree
                    .files
                    .get(&name)
                    .filter(|it| is_generated(&it.bytes));
                let Some(rest) =
                    file.and_then(|it| generated::without_adding(&it.source(&name).ok()?, entry))
                else {
                    continue;
                };
                if rest.contains("---") {
                    self.put(&name, &rest);
                } else {
                    self.delete(&name);
                }
                self.attempt.dropped.push(entry.clone());
                self.attempt
                    .written
                    .insert((self.key(reference.from), format!("dropped {entry}")));
            }
        }
        self.attempt.dropped.len() > before
    }

    /// Removes the generated files for units that a Kustomization no longer applies.
    pub(super) fn remove_orphans(&mut self, holder: usize) -> Result<()> {
        let units = self.survey.units();
        let built = self
            .sharing
            .folder_of(self.survey.entry(), &units[holder].id)
            .filter(|_| units[holder].render.is_some());
        let has_any = |built| {
            path::ancestors(built).any(|it| {
                self.attempt
                    .tree
                    .below(&path::below(it, FOLDER))
                    .next()
                    .is_some()
            })
        };
        let Some(folders) = built
            .filter(|built| has_any(built))
            .and_then(|_| self.folders(holder))
        else {
            return Ok(());
        };
        let children =
            (0..units.len()).filter(|&unit| units[unit].parent.unwrap_or(unit) == holder);
        if children.clone().any(|unit| has_unknown_name(&units[unit])) {
            return Ok(());
        }
        let wanted: HashSet<_> = children
            .flat_map(|unit| ["gate", "order"].map(|it| self.file_name(unit, it)))
            .collect();
        let marked = format!("{}.", folders.owner);
        let mut orphans = Vec::new();
        for folder in folders.components().chain([folders.late.clone()]) {
            let is_own = |name: &str| {
                folder != folders.late || !folders.is_shared || name.starts_with(&marked)
            };
            let names = self
                .attempt
                .tree
                .below(&folder)
                .map(|it| it.0)
                .filter(|it| !it.contains('/') && *it != INDEX);
            let unwanted = names.filter(|name| {
                is_own(name) && !wanted.contains(name.strip_prefix(&marked).unwrap_or(name))
            });
            orphans.extend(unwanted.map(|name| path::below(&folder, name)));
        }
        for file in orphans {
            self.delete(&file);
        }
        Ok(())
    }
}
