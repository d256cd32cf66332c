//! One render, resolved: all that a rule may look at.

use std::collections::HashMap;

use super::serving;
use crate::k8s::admission::Catalog;
use crate::k8s::manifest::{Address, Dial, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::{LintSettings, NamespacedName, TargetSettings};
use crate::targets::{self, DetectError, Detection, ExistingGates, SKIP_ANNOTATION, Target};

pub(super) struct Release<'m> {
    pub manifest: &'m Manifest<'m>,
    pub detection: Detection<'m>,
    pub catalog: Catalog<'m>,
    pub gates: ExistingGates,
    pub certificates: serving::Index<'m>,
    /// The render of the version that is installed.
    pub previous: Option<Box<Release<'m>>>,
    pub requires_gate: bool,
    /// The time of the check, as Unix time.
    pub now: i64,
    skip: Vec<NamespacedName>,
}

impl<'m> Release<'m> {
    pub(super) fn resolve(
        manifest: &'m Manifest<'m>,
        targets: &TargetSettings,
        lint: &LintSettings,
        now: i64,
    ) -> Result<Self, DetectError> {
        Ok(Self {
            manifest,
            detection: targets::detect_with(
                manifest,
                targets,
                targets::Hints::in_namespace("default"),
            )?,
            catalog: Catalog::new(manifest.objects()),
            gates: ExistingGates::new(manifest),
            certificates: serving::Index::new(manifest),
            previous: None,
            requires_gate: lint.require_gate,
            now,
            skip: targets.skip.clone(),
        })
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Target<'m>> {
        self.detection.targets.iter()
    }

    /// The targets by the DNS name of their Service.
    pub(super) fn targets_by_host(&self) -> HashMap<String, &Target<'m>> {
        self.targets()
            .map(|target| (target.address.dns_name(), target))
            .collect()
    }

    /// Runs `find` on each target. The target becomes the cause of a finding that names no other.
    pub(super) fn per_target<I: IntoIterator<Item = Finding<'m>>>(
        &self,
        find: impl Fn(&Target<'m>) -> I,
    ) -> Vec<Finding<'m>> {
        let mut findings = Vec::new();
        for target in self.targets() {
            for mut finding in find(target) {
                if finding.cause.is_empty() {
                    finding = finding.because(&target.address);
                }
                findings.push(finding);
            }
        }
        findings
    }

    /// Each entry that dials a Service or a URL, unless the user skips that Service.
    pub(super) fn all_dials(&self) -> impl Iterator<Item = Dial<'m>> {
        let is_skipped = |address: Address| self.is_skipped(&address);

        self.manifest
            .objects()
            .filter(|object| object.is_installed())
            .flat_map(Object::dials)
            .filter(move |dial| !dial.address().is_some_and(is_skipped))
    }

    /// Those of [`Self::all_dials`] that go to a Service, whether or not it is a target.
    pub(super) fn service_dials(&self) -> impl Iterator<Item = (Dial<'m>, Address)> {
        self.all_dials().filter_map(|dial| {
            let address = dial.address()?;
            Some((dial, address))
        })
    }

    /// Whether the user skips this Service, by an option or an annotation.
    fn is_skipped(&self, address: &Address) -> bool {
        let is_marked =
            |service: &Object| service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true();

        self.skip.iter().any(|name| name.covers(address))
            || self.service(address).is_some_and(is_marked)
    }

    pub(super) fn service(&self, address: &Address) -> Option<&'m Object<'m>> {
        self.manifest
            .find("", "Service", &address.namespace, &address.service)
    }

    /// A Service with the dialled name, in any namespace.
    pub(super) fn namesake(&self, address: &Address) -> Option<&'m Object<'m>> {
        let namesakes = self.manifest.named("", "Service", &address.service);
        namesakes.first().copied()
    }
}
