//! Faults that a render already shows, along the chain from configuration to certificate.

mod certificates;
mod conversions;
mod interception;
pub(crate) mod live;
mod rules;
mod serving;
mod workloads;

use crate::k8s::admission::Catalog;
use crate::k8s::manifest::{Address, Dial, Manifest, Object, View};
use crate::report::finding::{self, Finding};
use crate::settings::{LintSettings, NamespacedName, TargetSettings};
use crate::targets::{self, DetectError, Detection, ExistingGates, SKIP_ANNOTATION, Target};

/// One render, resolved, with all else that a rule may look at.
struct Release<'m> {
    manifest: &'m Manifest<'m>,
    detection: Detection<'m>,
    catalog: Catalog<'m>,
    gates: ExistingGates,
    certificates: serving::Index<'m>,
    /// The render of the version that is installed.
    previous: Option<Box<Release<'m>>>,
    skip: Vec<NamespacedName>,
    requires_gate: bool,
    /// The time of the check, as Unix time.
    now: i64,
}

impl<'m> Release<'m> {
    fn targets(&self) -> impl Iterator<Item = &Target<'m>> {
        self.detection.targets.iter()
    }

    /// The findings of each target. The target is their cause, unless they name another.
    fn per_target<I: IntoIterator<Item = Finding<'m>>>(
        &self,
        find: impl Fn(&Target<'m>) -> I,
    ) -> Vec<Finding<'m>> {
        let with_cause = |target: &Target, it: Finding<'m>| {
            if it.cause.is_empty() {
                it.because(&target.address)
            } else {
                it
            }
        };
        self.targets()
            .flat_map(|target| {
                find(target)
                    .into_iter()
                    .map(move |it| with_cause(target, it))
            })
            .collect()
    }

    /// Each entry that dials a Service, whether or not that is a target, but for those that the user skips.
    fn dials(&self) -> impl Iterator<Item = (Dial<'m>, Address)> {
        let dials = self
            .manifest
            .objects()
            .filter(|object| object.is_installed())
            .flat_map(Object::dials);
        let addressed = dials.filter_map(|dial| dial.address().map(|address| (dial, address)));
        addressed.filter(|(_, address)| !self.is_declined(address))
    }

    /// Whether the user skips this Service, by an option or an annotation.
    fn is_declined(&self, address: &Address) -> bool {
        let is_marked =
            |it: &Object| it.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true();
        self.skip.iter().any(|skip| skip.covers(address))
            || self.service(address).is_some_and(is_marked)
    }

    fn service(&self, address: &Address) -> Option<&'m Object<'m>> {
        self.manifest
            .find("", "Service", &address.namespace, &address.service)
    }
}

/// `now` is Unix time.
pub(crate) fn check<'m>(
    manifest: &'m Manifest<'m>,
    previous: Option<&'m Manifest<'m>>,
    targets: &TargetSettings,
    lint: &LintSettings,
    now: i64,
) -> Result<Vec<Finding<'m>>, DetectError> {
    let resolve = |manifest: &'m Manifest<'m>| -> Result<_, DetectError> {
        Ok(Release {
            manifest,
            detection: targets::detect_or_assume(manifest, targets, Some("default"))?,
            catalog: Catalog::new(manifest.objects()),
            gates: ExistingGates::new(manifest),
            certificates: serving::Index::new(manifest),
            previous: None,
            skip: targets.skip.clone(),
            requires_gate: lint.require_gate,
            now,
        })
    };
    let release = Release {
        previous: previous.map(resolve).transpose()?.map(Box::new),
        ..resolve(manifest)?
    };
    let wanted = rules::TABLE
        .iter()
        .filter(|(id, _)| !lint.ignore.contains(id));
    Ok(finding::merged(finding::sift(
        wanted.flat_map(|(_, find)| find(&release)).collect(),
        &lint.ignore,
    )))
}
