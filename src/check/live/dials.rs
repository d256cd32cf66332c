//! What keeps a live webhook, conversion or APIService from working.

use super::snapshot::Cluster;
use super::words;
use crate::check::certificates::one_by_one;
use crate::check::rules::self_deadlock;
use crate::k8s::admission::Catalog;
use crate::k8s::manifest::{Address, Dial, Object, ServicePort, View, WorkloadIndex};
use crate::k8s::pki::{Certificates, EXPIRY_WARNING_SECONDS};
use crate::report::finding::Finding;
use crate::settings::NamespacedName;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::SKIP_ANNOTATION;

#[derive(Default)]
pub(super) struct Judgement<'m> {
    pub findings: Vec<Finding<'m>>,
    /// The entries that fail closed, and that no call gets through now.
    pub broken: Vec<Dial<'m>>,
}

/// What keeps one entry from working, and the command that would mend it.
struct Fault {
    rule: RuleId,
    /// This is false for a fault that is yet to come.
    is_present: bool,
    words: String,
    remedy: String,
}

impl Fault {
    fn present(rule: RuleId, words: &str, remedy: String) -> Self {
        Self {
            rule,
            is_present: true,
            words: words.to_owned(),
            remedy,
        }
    }
}

/// One entry, followed to what stands behind it.
struct Route<'m> {
    dial: Dial<'m>,
    address: Address,
    service: Option<&'m Object<'m>>,
    workloads: Vec<&'m Object<'m>>,
}

pub(super) fn judge<'m>(cluster: &Cluster<'_, 'm>, skip: &[NamespacedName]) -> Judgement<'m> {
    let manifest = cluster.manifest;
    let workloads = WorkloadIndex::new(manifest);
    let catalog = Catalog::new(manifest.objects());

    let mut judgement = Judgement::default();
    let mut deadlocks = Vec::new();
    for dial in manifest.objects().flat_map(Object::dials) {
        if !dial.is_called() || dial.url().is_some() {
            continue;
        }
        let Some(address) = dial.address() else {
            let remedy = cluster.kubectl.remove(&dial, false);
            let fault = Fault::present(RuleId::ServiceMissing, "which cannot exist", remedy);
            judgement.add(dial, "a Service without a valid name and port", fault);
            continue;
        };
        if skip.iter().any(|name| name.covers(&address)) {
            continue;
        }

        let service = manifest.find("", "Service", &address.namespace, &address.service);
        let selector = service.map(|service| service.spec()["selector"].labels());
        let route = Route {
            workloads: workloads.matching(&selector.unwrap_or_default(), &address.namespace),
            dial,
            address,
            service,
        };

        deadlocks.extend(guards_own_pods(cluster, &route, &catalog));
        if let Some(fault) = in_service(cluster, &route).or_else(|| in_bundle(cluster, &route)) {
            judgement.add(route.dial, &route.address.to_string(), fault);
        }
    }

    judgement.findings.extend(deadlocks);
    judgement
}

impl<'m> Judgement<'m> {
    fn add(&mut self, dial: Dial<'m>, dialled: &str, fault: Fault) {
        let (severity, verb) = match (dial.fails_closed(), fault.is_present) {
            (true, true) => (Severity::Error, "That blocks"),
            (true, false) => (Severity::Warning, "That will block"),
            (false, _) => (Severity::Note, "It fails open, so that leaves unchecked"),
        };

        let object = dial.object;
        let (requests, owner) = (words::matched(&dial), words::owner(object));
        let message = format!(
            "{object} dials {dialled}, {}. {verb} {requests}. {owner}",
            fault.words
        );
        let finding = Finding::new(fault.rule, severity, object, Vec::new(), message)
            .remedy(fault.remedy)
            .because(format!("{object} {dialled}"));

        self.findings.push(finding);
        if severity == Severity::Error {
            self.broken.push(dial);
        }
    }
}

fn in_service(cluster: &Cluster, route: &Route) -> Option<Fault> {
    let Route { dial, address, .. } = route;

    let Some(service) = route.service else {
        if !cluster.has_seen("Service", &address.namespace) {
            return None;
        }
        let remedy = cluster.kubectl.remove(dial, dials_nothing_else(route));
        return Some(Fault::present(
            RuleId::ServiceMissing,
            "which is gone",
            remedy,
        ));
    };
    if service.spec()["type"] == "ExternalName" {
        return None;
    }

    let Some(port) = service.port(address.port) else {
        let remedy = cluster.kubectl.remove(dial, false);
        return Some(Fault::present(
            RuleId::PortMissing,
            "which has no such port",
            remedy,
        ));
    };

    if cluster.has_seen("EndpointSlice", &address.namespace)
        && !has_ready_endpoint(cluster, service, port)
    {
        let remedy = cluster
            .kubectl
            .revive(dial, route.workloads.first().copied());
        return Some(Fault::present(
            RuleId::NoBackend,
            "which has no ready endpoint",
            remedy,
        ));
    }
    None
}

/// Whether every entry of the route's configuration goes to this one Service.
fn dials_nothing_else(route: &Route) -> bool {
    let is_same_service = |other: Address| {
        other.namespace == route.address.namespace && other.service == route.address.service
    };

    let dials = route.dial.object.dials();
    dials
        .iter()
        .all(|dial| dial.address().is_some_and(is_same_service))
}

fn has_ready_endpoint(cluster: &Cluster, service: &Object, port: ServicePort) -> bool {
    let has_port = |slice: &&Object| {
        let mut ports = slice.value["ports"].items().iter();
        ports.any(|entry| entry["name"].nonempty() == port.name())
    };

    // The inventory has given each slice the name of its Service.
    let slices = cluster
        .manifest
        .named("discovery.k8s.io", "EndpointSlice", service.name());
    slices
        .into_iter()
        .filter(|slice| slice.namespace() == service.namespace())
        .filter(has_port)
        .flat_map(|slice| slice.value["endpoints"].items())
        .any(|endpoint| endpoint["conditions"]["ready"] != false)
}

fn in_bundle(cluster: &Cluster, route: &Route) -> Option<Fault> {
    let dial = &route.dial;
    if dial.skips_verification() {
        return None;
    }

    let bundle = Certificates::from_pem(&dial.ca_bundle().unwrap_or_default());
    let last_expiry = one_by_one(&bundle).filter_map(|ca| ca.expiry()).max();
    let remedy = |first_step| {
        let workload = route.workloads.first().copied();
        let copy = cluster
            .kubectl
            .copy_ca(dial, &route.address.namespace, workload);
        format!("{first_step}. This copies the CA from the pods' Secret:\n{copy}")
    };

    let Some(expiry) = last_expiry else {
        let remedy = remedy("See why nothing injects it");
        return Some(Fault::present(
            RuleId::CaSourceMissing,
            "with an empty caBundle",
            remedy,
        ));
    };

    let seconds_left = expiry - cluster.now;
    let words = match seconds_left {
        ..0 => "with a caBundle that has expired".to_owned(),
        0..=EXPIRY_WARNING_SECONDS => {
            let hours = seconds_left / 3600;
            format!("with a caBundle that expires in {hours} hours")
        }
        _ => return None,
    };
    Some(Fault {
        rule: RuleId::CertificateExpired,
        is_present: seconds_left < 0,
        words,
        remedy: remedy("Have the certificate issued again"),
    })
}

fn guards_own_pods<'m>(
    cluster: &Cluster,
    route: &Route<'m>,
    catalog: &Catalog,
) -> Option<Finding<'m>> {
    let Route { dial, address, .. } = route;
    let service = route.service?;
    let is_skipped = service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true();
    if is_skipped || !dial.blocks_when_broken() {
        return None;
    }

    let port = service.port(address.port)?;
    let mut finding = route
        .workloads
        .iter()
        .filter(|workload| port.target_in(workload).is_some())
        .find_map(|workload| {
            self_deadlock::in_pods([dial].into_iter(), workload, &address.namespace, catalog)
        })?;

    finding.message += &format!(". {}", words::owner(dial.object));
    let exempt = cluster.kubectl.exempt(dial, &address.namespace);
    let remedy = format!("Exempt its own namespace:\n{exempt}");
    Some(finding.remedy(remedy).because(address))
}
