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
use crate::targets::{Detection, Origin, Skipped, Subject, Target, detect};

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
    let manifest = Manifest::load(&sources, Reading::Only(&needs()), settings.namespace.as_deref())?;
    let detection = detect(&manifest, &settings)?;
    let targets: Vec<_> = detection.targets.iter().map(target_json).collect();
    files::print(&[&match arguments.format {
        Format::Text => as_text(&detection, &targets),
        Format::Json => {
            let skipped: Vec<_> = detection.skipped.iter().map(skipped_json).collect();
            format!("{:#}\n", json!({"targets": targets, "skipped": skipped}))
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
        },
        "workloads": target.workloads.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "configurations": dials().map(|(dial, _)| dial.object.to_string()).collect::<BTreeSet<_>>(),
        "certificateSources": dials().map(|(_, source)| source).collect::<BTreeSet<_>>(),
        "paths": target.paths(),
    })
}

fn skipped_json(Skipped { subject, reason }: &Skipped) -> Value {
    match subject {
        Subject::Service(it) => {
            json!({"namespace": it.namespace, "service": it.service, "port": it.port, "reason": reason})
        }
        Subject::Url(url) => json!({"namespace": null, "service": null, "port": null, "url": url, "reason": reason}),
    }
}

fn as_text(detection: &Detection, details: &[Value]) -> String {
    let joined = |list: &Value| match list.items() {
        [] => "-".to_owned(),
        items => items.iter().map(View::text).collect::<Vec<_>>().join(", "),
    };
    let mut rows = vec![["TARGET", "WORKLOAD", "CA FROM", "FOUND BY"].map(str::to_owned).into()];
    rows.extend(detection.targets.iter().zip(details).map(|(target, it)| {
        vec![
            target.address.to_string(),
            joined(&it["workloads"]),
            joined(&it["certificateSources"]),
            it["origin"].text().to_owned(),
        ]
    }));
    let mut report = if details.is_empty() { "Nothing to gate.\n".to_owned() } else { text::table(&rows) };
    if !detection.skipped.is_empty() {
        let mut rows = vec![vec!["SKIPPED".to_owned(), "REASON".to_owned()]];
        rows.extend(detection.skipped.iter().map(|skip| vec![skip.subject.to_string(), skip.reason.to_owned()]));
        report = format!("{report}\n{}", text::table(&rows));
    }
    report
}
