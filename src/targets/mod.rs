//! Finds what to gate, and what to leave alone.

mod authority;
pub(crate) mod existing;
mod inferred;
mod misnamed;
mod ports;
mod probe_spec;
mod rights;
mod undeclared;

use indexmap::IndexMap;

pub(crate) use authority::{
    CaSource, Evidence, INJECT_FROM_CERTIFICATE, injector_annotations, may_write_ca,
};
pub(crate) use existing::{CRASHES_FLUX, asks_for_log, may_crash_flux};
pub(crate) use existing::{Coverage, ExistingGates};
pub(crate) use inferred::Doubt;
pub(crate) use misnamed::Misnamed;
pub(crate) use probe_spec::{probe_target, spec};
pub(crate) use undeclared::image_name;

use crate::k8s::manifest::{
    self, Address, Dial, Labels, Manifest, Needs, Object, View, WorkloadIndex,
};
use crate::settings::{KnownConfiguration, TargetSettings};
use crate::syntax::stream::InputError;
use crate::syntax::yaml::path;
use rights::Bindings;

pub(crate) const SKIP_ANNOTATION: &str = "webhook-gate/skip";
pub(crate) const PORTS_ANNOTATION: &str = "webhook-gate/ports";
pub(crate) const PATHS_ANNOTATION: &str = "webhook-gate/paths";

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

#[derive(Debug, thiserror::Error)]
pub(crate) enum DetectError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(
        "the Service {0} has no namespace, and nothing in the stream shows it: pass --namespace"
    )]
    UnknownNamespace(String),
}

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
        self.service
            .is_some_and(|service| service.annotation(PATHS_ANNOTATION).is_some())
    }

    /// The paths that must have a handler.
    pub(crate) fn paths(&self) -> Vec<String> {
        let mut paths: Vec<_> = match self
            .service
            .and_then(|service| service.annotation(PATHS_ANNOTATION))
        {
            Some(list) => list
                .split(',')
                .map(str::trim)
                .filter(|path| !path.is_empty())
                .map(str::to_owned)
                .collect(),
            None => self
                .dials
                .iter()
                .filter_map(|(dial, _)| dial.called_path())
                .map(str::to_owned)
                .collect(),
        };
        paths.sort();
        paths.dedup();
        paths
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Service(Address),
    Url(String),
}

impl Subject {
    pub(crate) fn address(&self) -> Option<&Address> {
        if let Self::Service(address) = self {
            Some(address)
        } else {
            None
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Service(address) => address.fmt(f),
            Self::Url(url) => url.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Skipped {
    pub subject: Subject,
    pub reason: SkipReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    DialledByUrl,
    SkipOption,
    SkipAnnotation,
    NotInStream,
    ExternalName,
    NoSelector,
    ScaledToZero,
}

impl std::fmt::Display for SkipReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::DialledByUrl => "it is dialled by URL, not through a Service",
            Self::SkipOption => "--skip names it",
            Self::SkipAnnotation => "the Service has the webhook-gate/skip annotation",
            Self::NotInStream => {
                "the Service is not in the stream. If another release or the operator makes it, pass --service"
            }
            Self::ExternalName => "it is an ExternalName Service, which the apiserver cannot proxy",
            Self::NoSelector => {
                "the Service has no selector, and the apiserver proxies only to pods"
            }
            Self::ScaledToZero => "its workload is scaled to zero",
        })
    }
}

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

/// A stream, with the lookups that the ways of finding a target share.
struct Indexed<'m> {
    manifest: &'m Manifest<'m>,
    index: WorkloadIndex<'m>,
    bindings: Bindings<'m>,
}

/// A Service port that something asks to gate.
#[derive(Default)]
struct Candidate<'m> {
    origin: Origin,
    /// The user named it, so it is gated even from outside the stream.
    is_demanded: bool,
    dials: Vec<Dial<'m>>,
    workload_labels: Option<Labels>,
    known_configurations: Vec<KnownConfiguration>,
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

pub(crate) fn detect<'m>(
    manifest: &'m Manifest<'m>,
    settings: &TargetSettings,
) -> Result<Detection<'m>, DetectError> {
    detect_with(manifest, settings, Hints::default())
}

/// Does the same as [`detect`], with `fallback` for the release's namespace where nothing shows it.
pub(crate) fn detect_or_assume<'m>(
    manifest: &'m Manifest<'m>,
    settings: &TargetSettings,
    fallback: Option<&str>,
) -> Result<Detection<'m>, DetectError> {
    let hints = Hints {
        namespace: fallback,
        ..Hints::default()
    };
    detect_with(manifest, settings, hints)
}

pub(crate) fn detect_with<'m>(
    manifest: &'m Manifest<'m>,
    settings: &TargetSettings,
    hints: Hints,
) -> Result<Detection<'m>, DetectError> {
    let mut skipped = Vec::new();
    let mut candidates: IndexMap<Address, Candidate> = IndexMap::new();
    for dial in manifest
        .objects()
        .filter(|object| object.is_installed())
        .flat_map(Object::dials)
    {
        if let Some(address) = dial.address() {
            candidates
                .entry(address)
                .or_default()
                .dials
                .extend(Some(dial).filter(|dial| !dial.is_dormant()));
        } else if let Some(url) = dial.url() {
            let by_url = Skipped {
                subject: Subject::Url(url.to_owned()),
                reason: SkipReason::DialledByUrl,
            };
            if !skipped.contains(&by_url) {
                skipped.push(by_url);
            }
        } else {
            let cause = "a service reference needs a name and a namespace, and any port must be from 1 to 65535";
            return Err(dial.object.error(&dial.path_to(&["service"]), cause).into());
        }
    }
    refuse_unreadable_webhooks(manifest)?;
    let stream = Indexed {
        manifest,
        index: WorkloadIndex::new(manifest),
        bindings: Bindings::new(manifest),
    };
    let index = &stream.index;
    let shown_namespace = undeclared::release_namespace(&candidates, manifest, index);
    let namespace = shown_namespace
        .clone()
        .or(hints.namespace.map(str::to_owned));
    undeclared::add(
        &mut candidates,
        manifest,
        index,
        settings,
        namespace.as_deref(),
    )?;
    let doubts = inferred::add(
        &mut candidates,
        &stream,
        settings,
        namespace.as_deref(),
        hints.hooks_are_hidden && !shows_a_configuration(manifest),
    );
    candidates.sort_unstable_keys();
    let evidence = Evidence::given(manifest, &stream.bindings);
    let misnamed = misnamed::find(
        &candidates,
        &stream,
        &evidence,
        settings,
        shown_namespace.as_deref(),
    );
    if hints.gates_misnamed {
        // Only the cluster can tell a wrong name from another release's Service.
        for wrong in &misnamed {
            candidates[&wrong.address].is_demanded = true;
        }
    }

    let (mut targets, mut pairs) = (Vec::new(), 0);
    for (address, candidate) in candidates {
        let service = manifest
            .find("", "Service", &address.namespace, &address.service)
            .filter(|service| service.is_installed());
        let mut workloads = service.map_or_else(Vec::new, |service| {
            workloads_behind(service, &address, &candidate, index)
        });
        if let Some(service) = service {
            count_pairs(&mut pairs, service, &workloads)?;
        }
        if let Some(reason) = reason_to_skip(&address, &candidate, service, &workloads, settings) {
            skipped.push(Skipped {
                subject: Subject::Service(address),
                reason,
            });
            continue;
        }
        workloads.retain(|workload| !workload.is_scaled_to_zero());
        let registers = candidate.origin != Origin::Declared
            && workloads.iter().any(|workload| {
                let rights = stream.bindings.of(workload, Some(&address.namespace));
                rights.creates || rights.could_create || !rights.named.is_empty()
            });
        let dials = candidate
            .dials
            .into_iter()
            .map(|dial| (dial.clone(), evidence.source_of(&dial)))
            .collect();
        let Candidate {
            origin,
            known_configurations,
            ..
        } = candidate;
        targets.push(Target {
            address,
            origin,
            service,
            workloads,
            dials,
            known_configurations,
            registers,
        });
    }
    refuse_too_many_namespaces(&targets)?;
    Ok(Detection {
        targets,
        skipped,
        doubts,
        misnamed,
        evidence,
    })
}

/// A chart that shows one admission configuration is unlikely to keep another among its hooks.
fn shows_a_configuration(manifest: &Manifest) -> bool {
    let mut dials = manifest.objects().flat_map(Object::dials);
    dials.any(|dial| dial.kind.is_admission())
}

/// Each namespace gets a gate, which is some forty times the size of the smallest webhook.
fn refuse_too_many_namespaces(targets: &[Target]) -> Result<(), InputError> {
    const MAX_NAMESPACES: usize = 2_500;
    let by_namespace = targets.chunk_by(|a, b| a.address.namespace == b.address.namespace);
    let first_too_many = by_namespace
        .skip(MAX_NAMESPACES)
        .flatten()
        .find_map(|target| target.service);
    let cause = format!("more namespaces have a webhook than the limit of {MAX_NAMESPACES}");
    first_too_many.map_or(Ok(()), |service| Err(service.error(&[], cause)))
}

/// A gate names each workload of each Service, so a crowd on one selector costs the square of its size.
fn count_pairs(
    pairs: &mut usize,
    service: &Object,
    workloads: &[&Object],
) -> Result<(), InputError> {
    const MAX_PAIRS: usize = 25_000;
    *pairs += workloads.len().saturating_sub(1);
    if *pairs <= MAX_PAIRS {
        return Ok(());
    }
    let cause = format!(
        "it selects {} workloads, and with it the Services pass the limit of {MAX_PAIRS} shared workloads: narrow their selectors",
        workloads.len()
    );
    Err(service.error(&path!["spec", "selector"], cause))
}

/// To pass over these would be to let a release through ungated, in silence.
fn refuse_unreadable_webhooks(manifest: &Manifest) -> Result<(), InputError> {
    let configurations = manifest.objects().filter(|object| {
        object.group() == "admissionregistration.k8s.io"
            && manifest::DIALS.kinds.contains(&object.kind())
    });
    for configuration in configurations {
        let webhooks = &configuration.value["webhooks"];
        if !webhooks.is_null() && !webhooks.is_array() {
            return Err(configuration.error(&path!["webhooks"], "`webhooks` must be a list"));
        }
    }
    Ok(())
}

fn workloads_behind<'m>(
    service: &Object,
    address: &Address,
    candidate: &Candidate,
    index: &WorkloadIndex<'m>,
) -> Vec<&'m Object<'m>> {
    let selector = candidate
        .workload_labels
        .clone()
        .unwrap_or_else(|| service.spec()["selector"].labels());
    let mut workloads = index.matching(&selector, &address.namespace);
    // A pod without the named target port is selected, but is no endpoint of this port.
    let serves = |workload: &&Object| {
        service
            .port(address.port)
            .is_some_and(|port| port.target_in(workload).is_some())
    };
    if workloads.iter().any(serves) {
        workloads.retain(serves);
    }
    workloads
}

fn reason_to_skip(
    address: &Address,
    candidate: &Candidate,
    service: Option<&Object>,
    workloads: &[&Object],
    settings: &TargetSettings,
) -> Option<SkipReason> {
    if settings.skip.iter().any(|name| name.covers(address)) {
        return Some(SkipReason::SkipOption);
    }
    let Some(service) = service else {
        return (!candidate.is_demanded).then_some(SkipReason::NotInStream);
    };

    let has_no_pod = !workloads.is_empty()
        && workloads
            .iter()
            .all(|workload| workload.is_scaled_to_zero());
    if service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true() {
        Some(SkipReason::SkipAnnotation)
    } else if service.spec()["type"] == "ExternalName" {
        Some(SkipReason::ExternalName)
    } else if service.spec()["selector"].labels().is_empty() && !candidate.is_demanded {
        Some(SkipReason::NoSelector)
    } else if has_no_pod {
        Some(SkipReason::ScaledToZero)
    } else {
        None
    }
}
