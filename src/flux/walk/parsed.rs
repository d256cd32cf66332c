//! The texts of a walk as objects, and the way from each object back to the user's file.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::walker::{Node, Walk};
use crate::flux::model::fleet::{Home, PREINSTALLED_ANNOTATION, Unit, annotated_as_preinstalled};
use crate::flux::model::unit_id::UnitId;
use crate::k8s::manifest::{Budget, Manifest, Object, Reading};
use crate::settings::FleetSettings;
use crate::syntax::yaml::path;

pub(crate) struct Parsed<'w> {
    pub(super) walk: &'w Walk,
    /// These three are in the order of the fleet's units.
    ids: Vec<&'w UnitId>,
    pub nodes: Vec<&'w Node>,
    outputs: Vec<Option<Manifest<'w>>>,
    root: Manifest<'w>,
    homes: HashMap<&'w str, Manifest<'w>>,
    /// The unit that applies the objects of each text, by the name of that text.
    appliers: HashMap<&'w str, usize>,
}

impl<'w> Parsed<'w> {
    pub(crate) fn new(walk: &'w Walk) -> Result<Self> {
        let budget = Budget::default();
        let load = |source, namespace| {
            Manifest::load_within(&budget, [source], Reading::Objects, namespace)
        };
        let nodes: Vec<_> = walk.nodes.values().collect();

        let outputs = nodes.par_iter().map(|node| {
            node.applied()
                .map(|applied| load(&applied.source, Some(&applied.namespace)))
                .transpose()
        });
        // A file need not parse on its own, before its variables are filled in.
        let homes = walk
            .homes
            .par_iter()
            .filter_map(|(name, source)| Some((name.as_str(), load(source, None).ok()?)));
        let appliers = nodes
            .iter()
            .enumerate()
            .filter_map(|(unit, node)| Some((node.applied()?.source.name.as_str(), unit)));

        Ok(Self {
            walk,
            ids: walk.nodes.keys().collect(),
            outputs: outputs.collect::<Result<_, _>>()?,
            root: load(&walk.root, None)?,
            homes: homes.collect(),
            appliers: appliers.collect(),
            nodes,
        })
    }

    pub(super) fn units(&self, settings: &FleetSettings) -> Result<Vec<Unit<'_>>> {
        let mut units = Vec::new();
        for (place, &id) in self.ids.iter().enumerate() {
            // The root is declared in its own build, if at all.
            let holder = &self.outputs[self.parent_of(place).unwrap_or(place)];
            let built = holder.as_ref().and_then(|holder| {
                holder.find(id.kind.group(), id.kind.name(), &id.namespace, &id.name)
            });
            let declaration = built
                .or(self.root.all().first())
                .context("the root is lost")?;

            let annotated = annotated_as_preinstalled(declaration);
            if annotated.is_none() && declaration.annotation(PREINSTALLED_ANNOTATION).is_some() {
                let at = path!["metadata", "annotations", PREINSTALLED_ANNOTATION];
                let cause = format!("{PREINSTALLED_ANNOTATION} has to be `crds` or `release`");
                return Err(self
                    .written(declaration)
                    .unwrap_or(declaration)
                    .error(&at, cause)
                    .into());
            }

            units.push(Unit {
                id: id.clone(),
                declaration,
                render: self.outputs[place].as_ref(),
                parent: self.parent_of(place),
                home: self.home_of_unit(place),
                preinstalled: annotated.or(settings.preinstalled_part(&id.namespace, &id.name)),
            });
        }
        Ok(units)
    }

    fn parent_of(&self, unit: usize) -> Option<usize> {
        self.ids
            .binary_search(&self.nodes[unit].parent.as_ref()?)
            .ok()
    }

    fn home_of_unit(&self, unit: usize) -> Home {
        let is_in_file = |unit: usize| {
            let holder = self.nodes[self.parent_of(unit).unwrap_or(unit)].applied();
            holder.is_some_and(|holder| holder.home_of(&self.nodes[unit].declaration).is_some())
        };

        match self.parent_of(unit) {
            _ if is_in_file(unit) => Home::File,
            Some(parent) if self.ids[parent].is_release() && is_in_file(parent) => Home::Chart,
            _ => Home::Elsewhere,
        }
    }

    /// The unit that applies an object.
    pub(super) fn applier_of(&self, built: &Object) -> Option<usize> {
        self.appliers
            .get(built.document.source.name.as_str())
            .copied()
    }

    /// The file of the checkout that a built object came from.
    pub(crate) fn home(&self, built: &Object) -> Option<&'w str> {
        self.nodes[self.applier_of(built)?]
            .applied()?
            .home_of(&built.value)
    }

    /// The object in that file. A prefix, a suffix or a variable may have changed its name since.
    pub(crate) fn written(&self, built: &Object) -> Option<&Object<'w>> {
        let file = self.homes.get(self.home(built)?)?;
        let likeness = |candidate: &&Object| {
            let shared_name_length = built
                .name()
                .contains(candidate.name())
                .then_some(candidate.name().len());
            let has_variable = candidate.name().contains("${");
            (
                shared_name_length,
                has_variable,
                candidate.namespace() == built.namespace(),
                candidate.namespace().is_none(),
            )
        };

        let namesake = file
            .named(built.group(), built.kind(), built.name())
            .into_iter()
            .max_by_key(likeness);
        namesake.or_else(|| {
            file.of_kind(built.group(), built.kind())
                .max_by_key(likeness)
        })
    }

    /// Some object in the user's files, for a finding about a root that is in none.
    pub(super) fn any_written(&self) -> Option<&Object<'w>> {
        self.walk
            .homes
            .keys()
            .find_map(|name| self.homes.get(name.as_str())?.all().first())
    }
}
