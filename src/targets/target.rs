//! A Service port that gets a gate.

use super::CaSource;
use crate::k8s::manifest::{Address, Dial, Object};
use crate::settings::KnownConfiguration;

pub(crate) const SKIP_ANNOTATION: &str = "webhook-gate/skip";
pub(crate) const PORTS_ANNOTATION: &str = "webhook-gate/ports";
const PATHS_ANNOTATION: &str = "webhook-gate/paths";

/// How a target was found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Declared,
    KnownOperator(String),
    Annotation,
    Option,
    /// The stream only suggests it, by this evidence.
    Inferred(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Target<'m> {
    pub address: Address,
    pub origin: Origin,
    /// This is `None` only where an option names a Service that is not in the stream.
    pub service: Option<&'m Object<'m>>,
    pub workloads: Vec<&'m Object<'m>>,
    /// The entries that call this Service. A CRD with one version is left out, because it is never converted.
    pub dials: Vec<(Dial<'m>, CaSource)>,
    pub known_configurations: Vec<KnownConfiguration>,
    /// Nothing in the stream dials it, and its workload has a right to register a webhook.
    pub registers: bool,
}

impl Target<'_> {
    pub(crate) fn is_inferred(&self) -> bool {
        matches!(self.origin, Origin::Inferred(_))
    }

    pub(crate) fn port_name(&self) -> Option<&str> {
        self.service?.port(self.address.port)?.name()
    }

    /// Whether the Service's annotation gives the paths, in place of the configurations.
    pub(crate) fn has_given_paths(&self) -> bool {
        self.given_paths().is_some()
    }

    fn given_paths(&self) -> Option<String> {
        self.service?.annotation(PATHS_ANNOTATION)
    }

    /// The paths that must have a handler.
    pub(crate) fn paths(&self) -> Vec<String> {
        let mut paths: Vec<_> = match self.given_paths() {
            Some(list) => {
                let given = list
                    .split(',')
                    .map(str::trim)
                    .filter(|path| !path.is_empty());
                given.map(str::to_owned).collect()
            }
            None => {
                let called = self.dials.iter().filter_map(|(dial, _)| dial.called_path());
                called.map(str::to_owned).collect()
            }
        };

        paths.sort();
        paths.dedup();
        paths
    }
}
