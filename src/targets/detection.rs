//! Collects the candidates of a stream, and makes each a target or skips it.

use super::candidate::{Candidate, Candidates, Indexed};
use super::limits::{self, SharedWorkloads};
use super::{DetectError, Doubt, Evidence, Misnamed, Origin, Skipped, Subject, Target};
use super::{declared, inferred, misnamed, rights, skip, undeclared};
use crate::k8s::manifest::{self, Address, Manifest, Needs, Object};
use crate::settings::TargetSettings;
use crate::syntax::stream::InputError;

const HOMELESS: &str = "its webhook seems to be registered at run time, but nothing shows its namespace: pass --namespace";

/// What [`detect`] reads.
pub(crate) const NEEDS: [Needs; 6] = [
    Needs {
        kinds: &["Service"],
        ..Needs::NOTHING
    },
    manifest::DIALS,
    manifest::PODS,
    misnamed::NEEDS,
    rights::NEEDS,
    undeclared::NEEDS,
];

#[derive(Debug)]
pub(crate) struct Detection<'m> {
    /// They are sorted by address.
    pub targets: Vec<Target<'m>>,
    pub skipped: Vec<Skipped>,
    pub doubts: Vec<Doubt>,
    pub misnamed: Vec<Misnamed<'m>>,
    pub evidence: Evidence,
}

impl Detection<'_> {
    /// One line for each webhook that is known and is no target.
    pub(crate) fn omissions(&self) -> impl Iterator<Item = String> {
        let skips = self
            .skipped
            .iter()
            .map(|skip| format!("not gating {}: {}", skip.subject, skip.reason));
        let homeless = self
            .homeless()
            .map(|name| format!("not gating the Service {name}: {HOMELESS}"));
        skips
            .chain(self.misnamed.iter().map(ToString::to_string))
            .chain(homeless)
    }

    /// The Services that would be inferred targets, if their namespace were known.
    pub(crate) fn homeless(&self) -> impl Iterator<Item = &str> {
        self.doubts
            .iter()
            .filter_map(|doubt| doubt.homeless.as_deref())
    }
}

/// What is known of a stream from outside it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints<'a> {
    /// The release's namespace, where nothing in the stream shows it.
    pub namespace: Option<&'a str>,
    /// The host has taken the chart's hooks out, and a configuration may be one of them.
    pub hooks_are_hidden: bool,
    /// A Service that is dialled by a name which the release does not have is a target all the same.
    pub gates_misnamed: bool,
}

impl<'a> Hints<'a> {
    pub(crate) fn in_namespace(namespace: &'a str) -> Self {
        Self {
            namespace: Some(namespace),
            ..Self::default()
        }
    }
}

pub(crate) fn detect<'m>(
    manifest: &'m Manifest<'m>,
    settings: &TargetSettings,
) -> Result<Detection<'m>, DetectError> {
    detect_with(manifest, settings, Hints::default())
}

pub(crate) fn detect_with<'m>(
    manifest: &'m Manifest<'m>,
    settings: &TargetSettings,
    hints: Hints,
) -> Result<Detection<'m>, DetectError> {
    let (mut candidates, skipped) = declared::find(manifest)?;

    let stream = Indexed::new(manifest);
    let shown_namespace = undeclared::release_namespace(&candidates, &stream);
    let shown_namespace = shown_namespace.as_deref();
    let namespace = shown_namespace.or(hints.namespace);
    undeclared::add(&mut candidates, &stream, settings, namespace)?;

    let may_hide_one = hints.hooks_are_hidden && !shows_a_configuration(manifest);
    let doubts = inferred::add(&mut candidates, &stream, settings, namespace, may_hide_one);
    candidates.sort_unstable_keys();

    let evidence = Evidence::given(manifest, &stream.bindings);
    let misnamed = misnamed::find(&candidates, &stream, &evidence, settings, shown_namespace);
    if hints.gates_misnamed {
        // Only the cluster can tell a wrong name from another release's Service.
        for wrong in &misnamed {
            candidates[&wrong.address].is_demanded = true;
        }
    }

    let mut detection = Detection {
        targets: Vec::new(),
        skipped,
        doubts,
        misnamed,
        evidence,
    };
    gate_or_skip(&mut detection, candidates, &stream, settings)?;
    Ok(detection)
}

/// A chart that shows one admission configuration is unlikely to keep another among its hooks.
fn shows_a_configuration(manifest: &Manifest) -> bool {
    let mut dials = manifest.objects().flat_map(Object::dials);
    dials.any(|dial| dial.kind.is_admission())
}

/// Adds each candidate to the targets of `detection`, or to what it skips.
fn gate_or_skip<'m>(
    detection: &mut Detection<'m>,
    candidates: Candidates<'m>,
    stream: &Indexed<'m>,
    settings: &TargetSettings,
) -> Result<(), InputError> {
    let mut shared = SharedWorkloads::default();
    for (address, candidate) in candidates {
        let service = stream.installed_service(&address);
        let mut workloads = Vec::new();
        if let Some(service) = service {
            workloads = stream.workloads_behind(service, &address, &candidate);
            shared.count(service, &workloads)?;
        }

        if let Some(reason) = skip::reason(&address, &candidate, service, &workloads, settings) {
            let subject = Subject::Service(address);
            detection.skipped.push(Skipped { subject, reason });
        } else {
            let target = target(address, candidate, workloads, stream, &detection.evidence);
            detection.targets.push(target);
        }
    }

    limits::refuse_too_many_namespaces(&detection.targets)
}

fn target<'m>(
    address: Address,
    candidate: Candidate<'m>,
    mut workloads: Vec<&'m Object<'m>>,
    stream: &Indexed<'m>,
    evidence: &Evidence,
) -> Target<'m> {
    workloads.retain(|workload| !workload.is_scaled_to_zero());
    let registers = candidate.origin != Origin::Declared
        && workloads
            .iter()
            .any(|workload| stream.may_register(workload, &address.namespace));

    let mut dials = Vec::new();
    for dial in candidate.dials {
        let source = evidence.source_of(&dial);
        dials.push((dial, source));
    }

    Target {
        service: stream.installed_service(&address),
        address,
        origin: candidate.origin,
        workloads,
        dials,
        known_configurations: candidate.known_configurations,
        registers,
    }
}
