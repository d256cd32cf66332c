//! Faults that a render already shows, along the chain from configuration to certificate.

mod certificates;
mod interception;
mod rules;
mod serving;
mod workloads;

use crate::k8s::admission::Catalog;
use crate::k8s::manifest::Manifest;
use crate::lint::finding::{self, Finding};
use crate::settings::{LintSettings, NamespacedName, TargetSettings};
use crate::targets::{self, DetectError, Detection, Evidence, ExistingGates, Target};

/// One render, resolved, with all else that a rule may look at.
struct Release<'m> {
    manifest: &'m Manifest<'m>,
    detection: Detection<'m>,
    catalog: Catalog<'m>,
    evidence: Evidence,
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
            evidence: Evidence::new(manifest),
            gates: ExistingGates::new(manifest),
            certificates: serving::Index::new(manifest),
            previous: None,
            skip: targets.skip.clone(),
            requires_gate: lint.require_gate,
            now,
        })
    };
    let release = Release { previous: previous.map(resolve).transpose()?.map(Box::new), ..resolve(manifest)? };
    let wanted = rules::TABLE.iter().filter(|(id, _)| !lint.ignore.contains(id));
    Ok(finding::sift(wanted.flat_map(|(_, find)| find(&release)).collect(), &lint.ignore))
}
