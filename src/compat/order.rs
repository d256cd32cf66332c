//! `order`, on a fleet that is made of HelmReleases.

use super::config::Config;
use super::finding::{Finding, released};
use crate::flux::fleet::{Unit, UnitId};
use crate::flux::helm_release::HelmRelease;
pub use crate::flux::rendered::{FleetError, Inputs, Render};
use crate::k8s::manifest::{Manifest, Object};
pub use crate::lint::order::Analysis;
use crate::settings::Settings;
use crate::syntax::stream::Source;

impl<'s> Inputs<'s> {
    pub fn read(files: &'s [Source], renders: &'s [Render], config: &Config) -> Result<Self, FleetError> {
        Self::load(files, renders, config.namespace.as_deref())
    }

    pub fn releases(&self) -> Vec<Release<'_>> {
        let units = self.fleet().units;
        let places: Vec<_> = (0..units.len()).filter(|&place| units[place].id.is_release()).collect();
        let release = |Unit { id, declaration, render, parent, is_generated }| Release {
            key: (id.namespace, id.name),
            flux: HelmRelease(declaration),
            render,
            parent: parent.and_then(|parent| places.binary_search(&parent).ok()),
            is_generated,
        };
        units.into_iter().filter(|unit| unit.id.is_release()).map(release).collect()
    }
}

impl<'m> Analysis<'m> {
    pub fn new(inputs: &'m Inputs<'m>, config: &'m Config) -> Self {
        Self::of(inputs.fleet(), &Settings::from(config).lint)
    }

    pub fn findings(&self) -> Vec<Finding<'m>> {
        released(self.all_findings())
    }
}

pub struct Release<'m> {
    pub key: (String, String),
    pub flux: HelmRelease<'m>,
    pub render: Option<&'m Manifest<'m>>,
    pub parent: Option<usize>,
    pub is_generated: bool,
}

impl<'m> Release<'m> {
    fn unit(&self) -> Unit<'m> {
        let id =
            UnitId { namespace: self.key.0.clone(), name: self.key.1.clone(), kind: self.flux.0.kind().to_owned() };
        Unit { id, declaration: self.flux.0, render: self.render, parent: self.parent, is_generated: self.is_generated }
    }

    pub fn objects(&self) -> impl Iterator<Item = &'m Object<'m>> + use<'m> {
        self.unit().objects()
    }

    pub fn namespace_of(&self, object: &'m Object<'m>) -> &'m str {
        self.unit().namespace_of(object)
    }

    pub fn depends_on(&self) -> impl Iterator<Item = (String, String)> {
        self.unit().depends_on().map(|id| (id.namespace, id.name)).collect::<Vec<_>>().into_iter()
    }
}

impl std::fmt::Display for Release<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.unit().fmt(f)
    }
}
