//! `webhook-gate order`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::Answer;
use super::fleet_report::{Report, ReportFlags};
use super::options::read_settings;
use crate::flux::fix::in_place;
use crate::flux::model::rendered::Inputs;
use crate::flux::order::Analysis;
use crate::flux::walk::given::read_renders;
use crate::syntax::text::one_line;
use crate::system::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  webhook-gate order clusters/prod --rendered renders/
  webhook-gate order apps.yaml --rendered ingress/nginx=nginx.yaml --rendered shop/web=web.yaml --fix")]
pub(super) struct Arguments {
    /// HelmReleases: files or folders
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A release's render, or a folder with NS/NAME.yaml or NS/NAME/ for each (repeatable)
    #[arg(long, value_name = "NS/NAME=FILE|FOLDER")]
    rendered: Vec<String>,
    /// Write the missing edges and health checks into the files, then report what is left
    #[arg(long)]
    fix: bool,
    /// Read options from a YAML file; flags win over it [default: $WEBHOOK_GATE_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of HelmReleases that name none
    #[arg(long, short, value_name = "NS")]
    namespace: Option<String>,
    #[command(flatten)]
    report: ReportFlags,
}

pub(super) fn run(arguments: &Arguments) -> Result<Answer> {
    let mut settings = read_settings(arguments.config.as_deref())?;
    settings.lint = arguments.report.findings.over(settings.lint);
    settings.targets.namespace = arguments.namespace.clone().or(settings.targets.namespace);
    settings.validate()?;
    let namespace = settings.targets.namespace.as_deref();

    let mut sources = files::read_all(&arguments.files)?;
    let mut renders = Vec::new();
    for argument in &arguments.rendered {
        renders.extend(read_renders(argument)?);
    }

    if arguments.fix {
        let inputs = Inputs::load(&sources, &renders, namespace)?;
        let edited = in_place::fix(&Analysis::of(inputs.fleet(), &settings))?;
        files::tell_all(&edited.notes);

        // The report is about the files as they are now.
        let rendered = renders.iter_mut().flat_map(|render| &mut render.sources);
        for source in sources.iter_mut().chain(rendered) {
            if let Some(text) = edited.texts.get(&source.name) {
                source.text.clone_from(text);
            }
        }
    }

    let inputs = Inputs::load(&sources, &renders, namespace)?;
    let analysis = Analysis::of(inputs.fleet(), &settings);
    let waves = analysis.waves();
    let report = Report {
        analyses: vec![&analysis],
        findings: analysis.findings(),
        not_analysed: analysis.not_analysed(),
        details: vec![("waves", json!(waves))],
        epilogue: waves_as_text(&waves),
        ..Report::default()
    };
    report.print(&arguments.report, &settings.lint)
}

fn waves_as_text(waves: &[Vec<String>]) -> String {
    let mut text = "\nInstall waves, with the proposed edges:\n".to_owned();
    for (number, wave) in (1..).zip(waves) {
        text += &format!("  {number}. {}\n", one_line(&wave.join(", ")));
    }
    text
}
