//! Targets, from before any could be inferred.

use super::config::Config;
use crate::k8s::manifest::{Address, Dial, Manifest, Object};
use crate::settings::{KnownConfiguration, Settings};
use crate::targets as current;
pub use crate::targets::{
    CaSource, DetectError, Evidence, INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET, PATHS_ANNOTATION, PORTS_ANNOTATION,
    SKIP_ANNOTATION, Skipped, Subject, may_write_ca,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Declared,
    KnownOperator(String),
    Annotation,
    Option,
}

#[derive(Clone, Debug)]
pub struct Target<'m> {
    pub address: Address,
    pub origin: Origin,
    pub service: Option<&'m Object<'m>>,
    pub workloads: Vec<&'m Object<'m>>,
    pub dials: Vec<(Dial<'m>, CaSource)>,
    pub known_configurations: Vec<KnownConfiguration>,
}

impl<'m> Target<'m> {
    pub fn port_name(&self) -> Option<&str> {
        self.service?.port(self.address.port)?.name()
    }

    pub fn paths(&self) -> Vec<String> {
        self.current().paths()
    }

    /// Nothing that takes a target asks which of the released origins it has.
    pub(super) fn current(&self) -> current::Target<'m> {
        let Self { address, service, workloads, dials, known_configurations, .. } = self.clone();
        current::Target { address, origin: current::Origin::Declared, service, workloads, dials, known_configurations }
    }
}

impl current::ExistingGates {
    pub fn coverage(&self, target: &Target) -> current::Coverage {
        self.coverage_of(&target.current())
    }
}

#[derive(Debug, Default)]
pub struct Detection<'m> {
    pub targets: Vec<Target<'m>>,
    pub skipped: Vec<Skipped>,
}

impl<'m> Detection<'m> {
    pub(super) fn current(&self, manifest: &Manifest) -> current::Detection<'m> {
        let targets = self.targets.iter().map(Target::current).collect();
        let (skipped, evidence) = (self.skipped.clone(), Evidence::new(manifest));
        current::Detection { targets, skipped, doubts: Vec::new(), misnamed: Vec::new(), evidence }
    }
}

pub fn detect<'m>(manifest: &'m Manifest<'m>, config: &Config) -> Result<Detection<'m>, DetectError> {
    detect_or_assume(manifest, config, None)
}

pub fn detect_or_assume<'m>(
    manifest: &'m Manifest<'m>,
    config: &Config,
    fallback: Option<&str>,
) -> Result<Detection<'m>, DetectError> {
    let found = current::detect_or_assume(manifest, &Settings::from(config).targets, fallback)?;
    let freeze = |current::Target { address, origin, service, workloads, dials, known_configurations }| {
        let origin = match origin {
            current::Origin::Declared => Origin::Declared,
            current::Origin::KnownOperator(name) => Origin::KnownOperator(name),
            current::Origin::Annotation => Origin::Annotation,
            current::Origin::Option => Origin::Option,
            current::Origin::Inferred(_) => return None,
        };
        Some(Target { address, origin, service, workloads, dials, known_configurations })
    };
    Ok(Detection { targets: found.targets.into_iter().filter_map(freeze).collect(), skipped: found.skipped })
}
