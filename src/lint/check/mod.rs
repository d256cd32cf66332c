//! Faults that a render already shows, along the chain from configuration to certificate.

mod certificate;
mod interception;
mod serving;
mod upgrade;
mod wiring;

use crate::k8s::admission::Catalog;
use crate::k8s::manifest::Manifest;
use crate::lint::finding::{self, Finding};
use crate::settings::Config;
use crate::targets::ExistingGates;
use crate::targets::{self, DetectError, Detection, Evidence};

/// One render, resolved.
struct Release<'m> {
    manifest: &'m Manifest<'m>,
    detection: Detection<'m>,
    catalog: Catalog<'m>,
    evidence: Evidence,
    gates: ExistingGates,
    certificates: serving::Index<'m>,
}

impl<'m> Release<'m> {
    fn new(manifest: &'m Manifest<'m>, config: &Config) -> Result<Self, DetectError> {
        Ok(Self {
            manifest,
            detection: targets::detect_or_assume(manifest, config, Some("default"))?,
            catalog: Catalog::new(manifest.objects()),
            evidence: Evidence::new(manifest),
            gates: ExistingGates::new(manifest),
            certificates: serving::Index::new(manifest),
        })
    }
}

/// `now` is Unix time.
pub fn check<'m>(
    manifest: &'m Manifest<'m>,
    previous: Option<&'m Manifest<'m>>,
    config: &Config,
    now: i64,
) -> Result<Vec<Finding<'m>>, DetectError> {
    let release = Release::new(manifest, config)?;
    let mut findings = wiring::service_missing(&release, config);
    for target in &release.detection.targets {
        findings.extend(wiring::port_missing(target));
        findings.extend(wiring::no_backend(target, &release));
        findings.extend(wiring::readiness_off_port(target, &release));
        findings.extend(wiring::gate_missing(target, &release).filter(|_| config.require_gate));
        findings.extend(certificate::san_mismatch(target, &release));
        findings.extend(certificate::ca_mismatch(target, &release));
        findings.extend(certificate::ca_left_out(target));
        findings.extend(certificate::certificate_expired(target, &release, now));
        findings.extend(certificate::ca_source_missing(target, &release));
        findings.extend(interception::self_deadlock(target, &release));
    }
    if config.require_gate {
        findings.extend(wiring::gate_crashes_flux(&release));
    }
    findings.extend(interception::intercepts_own_object(&release));
    if let Some(previous) = previous {
        let previous = Release::new(previous, config)?;
        findings.extend(upgrade::service_renamed(&previous, &release));
        findings.extend(upgrade::ca_changed_without_restart(&previous, &release));
    }
    Ok(finding::sift(findings, &config.ignore))
}
