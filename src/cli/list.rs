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
    let manifest = Manifest::load(
        &sources,
        Reading::Only(&needs()),
        settings.namespace.as_deref(),
    )?;
    let detection = detect(&manifest, &settings)?;
    let targets: Vec<_> = detection.targets.iter().map(target_json).collect();
    files::print(&[&match arguments.format {
        Format::Text => {
            as_text(&detection, &targets)
                + &format!("\nNot seen: {}.\n", unseen(&manifest).join("; "))
        }
        Format::Json => {
            let skipped: Vec<_> = detection.skipped.iter().map(skipped_json).collect();
            let unsure: Vec<_> = detection.doubts.iter().map(doubt_json).collect();
            format!(
                "{:#}\n",
                json!({"targets": targets, "skipped": skipped, "unsure": unsure, "unseen": unseen(&manifest)})
            )
        }
    }])?;
    Ok(Answer::Yes)
}

fn target_json(target: &Target) -> Value {
    let dials = || target.dials.iter();
    json!({
        "namespace": target.address.namespace,
        "service": target.address.service,
        "port": target.address.port,
        "portName": target.port_name(),
        "origin": match &target.origin {
            Origin::Declared => "declared".to_owned(),
            Origin::KnownOperator(name) => format!("known operator: {name}"),
            Origin::Annotation => "annotation".to_owned(),
            Origin::Option => "option".to_owned(),
            Origin::Inferred(_) => "inferred".to_owned(),
        },
        "evidence": evidence(target),
        "workloads": target.workloads.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "configurations": dials().map(|(dial, _)| dial.object.to_string()).collect::<BTreeSet<_>>(),
        "certificateSources": dials().map(|(_, source)| source).collect::<BTreeSet<_>>(),
        "paths": target.paths(),
    })
}

fn evidence(target: &Target) -> String {
    let configurations: BTreeSet<_> = target
        .dials
        .iter()
        .map(|(dial, _)| dial.object.to_string())
        .collect();
    let named: BTreeSet<_> = target
        .known_configurations
        .iter()
        .map(|known| known.name.as_str())
        .collect();
    match &target.origin {
        Origin::Declared if configurations.is_empty() => {
            "a CRD with one version names it for conversion".to_owned()
        }
        Origin::Declared if configurations.len() > 3 => {
            format!("{} configurations dial it", configurations.len())
        }
        Origin::Declared => format!(
            "it is dialled by {}",
            Vec::from_iter(configurations).join(", ")
        ),
        Origin::KnownOperator(name) => {
            format!("it fits the entry for {name}, which registers its webhook at run time")
        }
        Origin::Annotation => format!("its Service has the annotation {PORTS_ANNOTATION}"),
        Origin::Option => "--service names it".to_owned(),
        Origin::Inferred(evidence) if named.is_empty() => evidence.clone(),
        Origin::Inferred(evidence) => format!(
            "{evidence}. Its rights name {}",
            Vec::from_iter(named).join(", ")
        ),
    }
}

/// What could hide a webhook from this stream, so that an empty list does not read as safety.
fn unseen(manifest: &Manifest) -> Vec<&'static str> {
    let has_hooks = manifest.objects().any(|object| object.hook().is_some());
    let hooks = (!has_hooks).then_some("hooks, if the stream is from a host that hides them");
    let always = [
        "CRDs in crds/, unless rendered with --include-crds",
        "what an operator registers or creates at run time",
    ];
    always.into_iter().chain(hooks).collect()
}

fn doubt_json(
    Doubt {
        workload,
        service,
        evidence,
        ..
    }: &Doubt,
) -> Value {
    json!({"workload": workload, "evidence": evidence, "flag": service.as_ref().map(|service| format!("--service {service}"))})
}

fn skipped_json(Skipped { subject, reason }: &Skipped) -> Value {
    match subject {
        Subject::Service(it) => {
            json!({"namespace": it.namespace, "service": it.service, "port": it.port, "reason": reason.to_string()})
        }
        Subject::Url(url) => {
            json!({"namespace": null, "service": null, "port": null, "url": url, "reason": reason.to_string()})
        }
    }
}

fn as_text(detection: &Detection, details: &[Value]) -> String {
    let joined = |list: &Value| match list.items() {
        [] => "-".to_owned(),
        items => items.iter().map(View::text).collect::<Vec<_>>().join(", "),
    };
    let mut rows = vec![
        ["TARGET", "WORKLOAD", "CA FROM", "FOUND BY"]
            .map(str::to_owned)
            .into(),
    ];
    rows.extend(
        detection
            .targets
            .iter()
            .zip(details)
            .map(|(target, detail)| {
                vec![
                    target.address.to_string(),
                    joined(&detail["workloads"]),
                    joined(&detail["certificateSources"]),
                    detail["origin"].text().to_owned(),
                ]
            }),
    );
    let mut report = if details.is_empty() {
        "Nothing to gate.\n".to_owned()
    } else {
        text::table(&rows)
    };

    let mut section = |header: [&str; 2], rows: Vec<Vec<String>>| {
        if !rows.is_empty() {
            report = format!(
                "{report}\n{}",
                text::table(&[vec![header.map(str::to_owned).into()], rows].concat())
            );
        }
    };
    section(
        ["TARGET", "EVIDENCE"],
        detection
            .targets
            .iter()
            .map(|target| vec![target.address.to_string(), evidence(target)])
            .collect(),
    );
    section(
        ["SKIPPED", "REASON"],
        detection
            .skipped
            .iter()
            .map(|skipped| vec![skipped.subject.to_string(), skipped.reason.to_string()])
            .collect(),
    );

    let flag = |doubt: &Doubt| {
        format!(
            "--service {}",
            doubt.service.as_deref().unwrap_or("NAMESPACE/NAME:PORT")
        )
    };
    section(
        ["NOT GATED, UNLESS", "EVIDENCE"],
        detection
            .doubts
            .iter()
            .map(|doubt| vec![flag(doubt), doubt.evidence.clone()])
            .collect(),
    );
    report
}
