//! `webhook-gate list`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::Answer;
use super::options::TargetFlags;
use crate::gates::plan::needs;
use crate::k8s::manifest::{Manifest, Reading, View};
use crate::syntax::text;
use crate::system::files;
use crate::targets::{
    Detection, Doubt, Origin, PORTS_ANNOTATION, Skipped, Subject, Target, detect,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  helm template op ./chart -n op | webhook-gate list")]
pub(super) struct Arguments {
    /// Manifests: files or folders [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print the result
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    targets: TargetFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let settings = arguments.targets.settings()?.targets;
    let sources = files::read_all(&arguments.files)?;
    let namespace = settings.namespace.as_deref();
    let manifest = Manifest::load(&sources, Reading::Only(&needs()), namespace)?;

    let detection = detect(&manifest, &settings)?;
    let unseen = unseen(&manifest);

    let report = match arguments.format {
        Format::Text => as_text(&detection, &unseen),
        Format::Json => as_json(&detection, &unseen),
    };
    files::print(&[&report])?;
    Ok(Answer::Yes)
}

/// What could hide a webhook from this stream, so that nobody takes an empty list for a proof.
fn unseen(manifest: &Manifest) -> Vec<&'static str> {
    let mut unseen = vec![
        "CRDs in crds/, unless rendered with --include-crds",
        "what an operator registers or creates at run time",
    ];
    if !manifest.objects().any(|object| object.hook().is_some()) {
        unseen.push("hooks, if the stream is from a host that hides them");
    }
    unseen
}

fn origin(target: &Target) -> String {
    match &target.origin {
        Origin::Declared => "declared".to_owned(),
        Origin::KnownOperator(name) => format!("known operator: {name}"),
        Origin::Annotation => "annotation".to_owned(),
        Origin::Option => "option".to_owned(),
        Origin::Inferred(_) => "inferred".to_owned(),
    }
}

fn workloads(target: &Target) -> Vec<String> {
    target.workloads.iter().map(ToString::to_string).collect()
}

fn configurations(target: &Target) -> Vec<String> {
    let names = target.dials.iter().map(|(dial, _)| dial.object.to_string());
    Vec::from_iter(BTreeSet::from_iter(names))
}

fn certificate_sources(target: &Target) -> Vec<String> {
    let sources: BTreeSet<_> = target.dials.iter().map(|(_, source)| source).collect();
    sources
        .iter()
        .map(|source| json!(source).text().to_owned())
        .collect()
}

/// Why `target` is taken for a webhook.
fn evidence(target: &Target) -> String {
    match &target.origin {
        Origin::Declared => match configurations(target).as_slice() {
            [] => "a CRD with one version names it for conversion".to_owned(),
            many if many.len() > 3 => format!("{} configurations dial it", many.len()),
            few => format!("it is dialled by {}", few.join(", ")),
        },
        Origin::KnownOperator(name) => {
            format!("it fits the entry for {name}, which registers its webhook at run time")
        }
        Origin::Annotation => format!("its Service has the annotation {PORTS_ANNOTATION}"),
        Origin::Option => "--service names it".to_owned(),
        Origin::Inferred(evidence) if target.known_configurations.is_empty() => evidence.clone(),
        Origin::Inferred(evidence) => {
            let known = target.known_configurations.iter();
            let names: BTreeSet<_> = known.map(|known| known.name.as_str()).collect();
            format!(
                "{evidence}. Its rights name {}",
                Vec::from_iter(names).join(", ")
            )
        }
    }
}

fn as_json(detection: &Detection, unseen: &[&str]) -> String {
    let report = json!({
        "targets": Value::from_iter(detection.targets.iter().map(target_json)),
        "skipped": Value::from_iter(detection.skipped.iter().map(skipped_json)),
        "unsure": Value::from_iter(detection.doubts.iter().map(doubt_json)),
        "unseen": unseen,
    });
    format!("{report:#}\n")
}

fn target_json(target: &Target) -> Value {
    json!({
        "namespace": target.address.namespace,
        "service": target.address.service,
        "port": target.address.port,
        "portName": target.port_name(),
        "origin": origin(target),
        "evidence": evidence(target),
        "workloads": workloads(target),
        "configurations": configurations(target),
        "certificateSources": certificate_sources(target),
        "paths": target.paths(),
    })
}

fn skipped_json(skipped: &Skipped) -> Value {
    let address = skipped.subject.address();
    let mut entry = json!({
        "namespace": address.map(|address| &address.namespace),
        "service": address.map(|address| &address.service),
        "port": address.map(|address| address.port),
    });

    if let Subject::Url(url) = &skipped.subject {
        entry["url"] = json!(url);
    }
    entry["reason"] = json!(skipped.reason.to_string());
    entry
}

fn doubt_json(doubt: &Doubt) -> Value {
    let flag = doubt
        .service
        .as_ref()
        .map(|service| format!("--service {service}"));
    json!({"workload": doubt.workload, "evidence": doubt.evidence, "flag": flag})
}

fn as_text(detection: &Detection, unseen: &[&str]) -> String {
    let targets = detection.targets.iter().map(|target| {
        [
            target.address.to_string(),
            cell(&workloads(target)),
            cell(&certificate_sources(target)),
            origin(target),
        ]
    });
    let reasons = detection
        .targets
        .iter()
        .map(|target| [target.address.to_string(), evidence(target)]);
    let skipped = detection
        .skipped
        .iter()
        .map(|skip| [skip.subject.to_string(), skip.reason.to_string()]);
    let doubts = detection.doubts.iter().map(|doubt| {
        let service = doubt.service.as_deref().unwrap_or("NAMESPACE/NAME:PORT");
        [format!("--service {service}"), doubt.evidence.clone()]
    });

    let targets = table(["TARGET", "WORKLOAD", "CA FROM", "FOUND BY"], targets);
    let mut sections = vec![targets.unwrap_or_else(|| "Nothing to gate.\n".to_owned())];
    sections.extend(table(["TARGET", "EVIDENCE"], reasons));
    sections.extend(table(["SKIPPED", "REASON"], skipped));
    sections.extend(table(["NOT GATED, UNLESS", "EVIDENCE"], doubts));
    sections.push(format!("Not seen: {}.\n", unseen.join("; ")));
    sections.join("\n")
}

fn cell(items: &[String]) -> String {
    if items.is_empty() {
        return "-".to_owned();
    }
    items.join(", ")
}

/// Returns `None` where there is no row to put below the header.
fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let mut lines = vec![Vec::from(header.map(str::to_owned))];
    lines.extend(rows.map(Vec::from));
    (lines.len() > 1).then(|| text::table(&lines))
}
