//! The planner and its gates, which hold a `Host`.

use indexmap::IndexMap;
use serde_json::Value;

use super::config::{Config, Delivery, Host};
use super::detect::{CaSource, Detection, Target};
pub use crate::contract::marks::TARGETS_ANNOTATION;
use crate::contract::spec::{self, Arrival, Spec};
use crate::gates::plan as current;
pub use crate::gates::plan::{PlanError, Position};
use crate::k8s::manifest::{Dial, GATE_LABEL, Labels, Manifest, Object};
use crate::settings::Settings;
pub use crate::targets::{Coverage, ExistingGates};

pub mod names {
    pub use crate::contract::names::{digest, gate, short};
}

#[derive(Clone, Debug)]
pub struct Gate<'m> {
    pub name: String,
    pub namespace: String,
    pub host: Host,
    pub delivery: Delivery,
    pub spec: Spec,
    pub position: Position,
    pub revision: String,
    pub fingerprints: IndexMap<String, String>,
    pub job_lifetime_seconds: Option<i32>,
    pub pod_labels: Labels,
    pub workload_pods: Vec<&'m Value>,
    pub intercepted_by: Option<&'m Object<'m>>,
}

impl<'m> Gate<'m> {
    pub fn labels(&self, config: &Config) -> Labels {
        config.labels.clone().into_iter().chain([(GATE_LABEL.to_owned(), self.name.clone())]).collect()
    }

    pub(super) fn with(&self, config: &Config) -> current::Gate<'m> {
        let it = self.clone();
        // A released `Host::Helm4` also stood for Flux, which crashes when it is asked for a log.
        let mut host = it.host.profile();
        host.prints_hook_log = false;
        current::Gate {
            position: it.position,
            revision: it.revision,
            fingerprints: it.fingerprints,
            job_lifetime_seconds: it.job_lifetime_seconds,
            pod_labels: it.pod_labels,
            workload_pods: it.workload_pods,
            intercepted_by: it.intercepted_by,
            ..current::Gate::new(it.name, it.namespace, host, it.delivery, it.spec, &config.into())
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan<'m> {
    pub gates: Vec<Gate<'m>>,
    pub notes: Vec<String>,
}

pub struct Planner<'a, 'm> {
    pub manifest: &'m Manifest<'m>,
    pub config: &'a Config,
    pub host: Host,
    pub content: u64,
}

impl<'m> Planner<'_, 'm> {
    pub fn plan(&self, detection: &Detection<'m>) -> Result<Plan<'m>, PlanError> {
        let Self { manifest, config, host, content } = *self;
        let planner = current::Planner {
            manifest,
            settings: &config.into(),
            host: host.profile(),
            content,
            job_lifetime_seconds: None,
        };
        let plan = planner.plan(&detection.current(manifest))?;
        let freeze = |it: current::Gate<'m>| Gate {
            name: it.name,
            namespace: it.namespace,
            host,
            delivery: it.delivery,
            spec: it.brief.spec,
            position: it.position,
            revision: it.revision,
            fingerprints: it.fingerprints,
            job_lifetime_seconds: it.job_lifetime_seconds,
            pod_labels: it.pod_labels,
            workload_pods: it.workload_pods,
            intercepted_by: it.intercepted_by,
        };
        Ok(Plan { gates: plan.gates.into_iter().map(freeze).collect(), notes: plan.notes })
    }
}

pub fn spec(config: &Config, targets: Vec<spec::Target>) -> Spec {
    crate::targets::spec(&Settings::from(config).probe, targets)
}

pub fn probe_target(target: &Target, config: &Config, arrival: impl Fn(&Dial, CaSource) -> Arrival) -> spec::Target {
    crate::targets::probe_target(&target.current(), &Settings::from(config).probe, arrival)
}
