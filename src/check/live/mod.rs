//! Faults that a cluster's live objects show. They have the ids of the same faults in a render.

mod words;

use std::collections::HashSet;

pub(crate) use words::Kubectl;

use super::check;
use crate::k8s::manifest::{Address, Dial, Manifest, Object, View, WorkloadIndex};
use crate::k8s::pki::{Certificates, EXPIRY_WARNING_SECONDS};
use crate::report::finding::{Finding, merged, sift};
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{LintSettings, TargetSettings};
use crate::syntax::yaml::Step;
use crate::targets::DetectError;

pub(crate) struct Cluster<'a, 'm> {
    pub manifest: &'m Manifest<'m>,
    /// Each kind and namespace that could be listed. Elsewhere, an absence shows nothing.
    pub seen: &'a HashSet<(&'static str, String)>,
    pub kubectl: &'a Kubectl,
    /// The time of the check, as Unix time.
    pub now: i64,
}

/// What keeps one entry from working, and the command that would mend it.
struct Fault {
    rule: RuleId,
    is_present: bool,
    text: String,
    remedy: String,
}

impl<'m> Cluster<'_, 'm> {
    pub(crate) fn findings(
        &self,
        targets: &TargetSettings,
        lint: &LintSettings,
    ) -> Result<Vec<Finding<'m>>, DetectError> {
        let workloads = WorkloadIndex::new(self.manifest);
        let is_called = |dial: &Dial| {
            !(dial.is_dormant()
                || dial.kind.is_admission() && dial.entry["rules"].items().is_empty())
        };
        let mut findings = Vec::new();
        for dial in self
            .manifest
            .objects()
            .flat_map(Object::dials)
            .filter(is_called)
        {
            let Some(address) = dial
                .address()
                .filter(|it| !targets.skip.iter().any(|skip| skip.covers(it)))
            else {
                continue;
            };
            let service = self
                .manifest
                .find("", "Service", &address.namespace, &address.service);
            let behind = service
                .map(|it| workloads.matching(&it.spec()["selector"].labels(), &address.namespace));
            let workload = behind.and_then(|all| all.first().copied());
            let fault = self
                .in_service(&dial, &address, service, workload)
                .or_else(|| self.in_bundle(&dial, &address, workload));
            findings.extend(fault.map(|fault| finding(&dial, &address, fault)));
        }
        let guarding = check(self.manifest, None, targets, lint, self.now)?
            .into_iter()
            .filter(|it| it.rule == RuleId::SelfDeadlock);
        findings.extend(guarding.filter_map(|it| {
            let [_, Step::Index(index), ..] = it.place.path[..] else {
                return None;
            };
            let dial = it
                .place
                .object
                .dials()
                .into_iter()
                .find(|dial| dial.client_path[1] == Step::Index(index))?;
            let remedy = format!(
                "Exempt its own namespace:\n{}",
                self.kubectl.exempt(&dial, &dial.address()?.namespace)
            );
            Some(
                Finding {
                    message: format!("{}. {}", it.message, words::owner(dial.object)),
                    ..it
                }
                .remedy(remedy),
            )
        }));
        Ok(merged(sift(findings, &lint.ignore)))
    }

    fn in_service(
        &self,
        dial: &Dial,
        address: &Address,
        service: Option<&Object>,
        workload: Option<&Object>,
    ) -> Option<Fault> {
        let was_seen = |kind| self.seen.contains(&(kind, address.namespace.clone()));
        let fault = |rule, text: &str, remedy| {
            Some(Fault {
                rule,
                is_present: true,
                text: text.to_owned(),
                remedy,
            })
        };
        let Some(service) = service else {
            let is_gone = |it: &Dial| {
                it.address().is_some_and(|own| {
                    (&own.namespace, &own.service) == (&address.namespace, &address.service)
                })
            };
            let remedy = self
                .kubectl
                .remove(dial, dial.object.dials().iter().all(is_gone));
            return fault(RuleId::ServiceMissing, "which is gone", remedy)
                .filter(|_| was_seen("Service"));
        };
        if service.spec()["type"] == "ExternalName" {
            return None;
        }
        let Some(port) = service.port(address.port) else {
            return fault(
                RuleId::PortMissing,
                "which has no such port",
                self.kubectl.remove(dial, false),
            );
        };
        let slices = self
            .manifest
            .named("discovery.k8s.io", "EndpointSlice", service.name());
        let own = slices
            .iter()
            .filter(|slice| slice.namespace() == service.namespace());
        let serving = own.filter(|slice| {
            slice.value["ports"]
                .items()
                .iter()
                .any(|it| it["name"].nonempty() == port.name())
        });
        let has_ready = serving
            .flat_map(|slice| slice.value["endpoints"].items())
            .any(|it| it["conditions"]["ready"] != false);
        let remedy = self.kubectl.revive(dial, workload);
        fault(RuleId::NoBackend, "which has no ready endpoint", remedy)
            .filter(|_| !has_ready && was_seen("EndpointSlice"))
    }

    fn in_bundle(
        &self,
        dial: &Dial,
        address: &Address,
        workload: Option<&Object>,
    ) -> Option<Fault> {
        let bundle = Certificates::from_pem(&dial.ca_bundle().unwrap_or_default());
        let ends = bundle
            .0
            .iter()
            .filter_map(|der| Certificates(vec![der.clone()]).expiry());
        let (rule, is_present, text) = match ends.max().map(|end| end - self.now) {
            _ if dial.skips_verification() => return None,
            None => (
                RuleId::CaSourceMissing,
                true,
                "with an empty caBundle".to_owned(),
            ),
            Some(..0) => (
                RuleId::CertificateExpired,
                true,
                "with a caBundle that has expired".to_owned(),
            ),
            Some(left @ ..=EXPIRY_WARNING_SECONDS) => (
                RuleId::CertificateExpired,
                false,
                format!("with a caBundle that expires in {} hours", left / 3600),
            ),
            Some(_) => return None,
        };
        let remedy = self.kubectl.trust(
            dial,
            &address.namespace,
            workload,
            rule == RuleId::CertificateExpired,
        );
        Some(Fault {
            rule,
            is_present,
            text,
            remedy,
        })
    }
}

fn finding<'m>(
    dial: &Dial<'m>,
    address: &Address,
    Fault {
        rule,
        is_present,
        text,
        remedy,
    }: Fault,
) -> Finding<'m> {
    let (severity, verb) = match (dial.fails_closed(), is_present) {
        (true, true) => (Severity::Error, "That blocks"),
        (true, false) => (Severity::Warning, "That will block"),
        (false, _) => (Severity::Note, "It fails open, so that leaves unchecked"),
    };
    let message = format!(
        "{} dials {address}, {text}. {verb} {}. {}",
        dial.object,
        words::matched(dial),
        words::owner(dial.object)
    );
    Finding::new(rule, severity, dial.object, Vec::new(), message)
        .remedy(remedy)
        .because(format!("{} {address}", dial.object))
}
