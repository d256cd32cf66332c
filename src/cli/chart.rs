//! Renders a chart for `check`, with its CRDs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::report::Entry;
use crate::settings::DEFAULT_KUBE_VERSION;
use crate::syntax::stream::Source;
use crate::system::files;
use crate::system::programs::Program;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For a chart, as in `helm template`")]
pub(super) struct ChartFlags {
    /// The release's name [default: release]
    #[arg(long, value_name = "NAME")]
    release_name: Option<String>,
    /// A file of values, or - for stdin (repeatable)
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<String>,
    /// A value (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A value that is a string (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// A value from a file (repeatable)
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,
    /// A value as JSON (repeatable)
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,
    /// A string that is taken as it is (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set_literal: Vec<String>,
    /// The version of Kubernetes [default: 1.34.0]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that the cluster has (repeatable)
    #[arg(short, long, value_name = "GROUP/VERSION")]
    api_versions: Vec<String>,
    /// The Helm program [default: helm]
    #[arg(long, value_name = "PROGRAM")]
    helm: Option<String>,
}

pub(super) fn is_chart(path: &Path) -> bool {
    let name = path.to_string_lossy();
    path.join("Chart.yaml").is_file() || name.ends_with(".tgz") || name.ends_with(".tar.gz")
}

impl ChartFlags {
    /// Reads stdin if a flag names it, once for both versions of a chart.
    pub(super) fn stdin(&self) -> Result<Option<Source>> {
        let mut items = self
            .values
            .iter()
            .chain(&self.set_file)
            .flat_map(|list| list.split(','));
        items
            .any(|it| it == "-" || it.ends_with("=-"))
            .then(files::read_stdin)
            .transpose()
    }

    /// Reads manifests, or renders the one chart that `paths` names.
    pub(super) fn read(
        &self,
        paths: &[PathBuf],
        namespace: Option<&str>,
        stdin: Option<&Source>,
    ) -> Result<Vec<Source>> {
        let chart = match paths {
            [only] if is_chart(only) => only,
            _ if paths.iter().any(|path| is_chart(path)) => {
                bail!("a chart is one release, so it is checked alone")
            }
            _ => return files::read_all(paths),
        };
        // Helm would take a path that does not exist for the name of a chart in a repository.
        let place = chart
            .canonicalize()
            .with_context(|| format!("cannot read {}", chart.display()))?;
        let lists = [
            ("values", &self.values),
            ("set", &self.set),
            ("set-string", &self.set_string),
            ("set-file", &self.set_file),
            ("set-json", &self.set_json),
            ("set-literal", &self.set_literal),
            ("api-versions", &self.api_versions),
        ];
        let mut words = ["template", "--include-crds"].map(str::to_owned).to_vec();
        words.extend(lists.iter().flat_map(|(flag, values)| {
            values.iter().map(move |value| format!("--{flag}={value}"))
        }));
        words.push(format!(
            "--kube-version={}",
            self.kube_version.as_deref().unwrap_or(DEFAULT_KUBE_VERSION)
        ));
        words.push(format!("--namespace={}", namespace.unwrap_or("default")));
        words.extend(
            [
                "--",
                self.release_name.as_deref().unwrap_or("release"),
                &place.to_string_lossy(),
            ]
            .map(str::to_owned),
        );
        let rendered = Program::helm(self.helm.as_deref().unwrap_or("helm"), &[])?
            .run_on(stdin.map(|it| it.text.as_str()), words);
        Ok(vec![Source::new(
            render_name(chart),
            rendered.with_context(|| format!("cannot render {}", chart.display()))?,
        )?])
    }
}

fn render_name(chart: &Path) -> String {
    format!("the render of {}", chart.display())
}

/// Nobody sees the render, so each place moves to its template. Where that is packed, the place is the chart itself.
pub(super) fn point_at_templates(entries: &mut [Entry], chart: &Path, renders: &[&Source]) {
    let Some(render) = renders.iter().find(|it| it.name == render_name(chart)) else {
        return;
    };
    // Helm names a file of `crds/` only once, above all of its documents.
    let lines = render.text.lines().zip(1..);
    let starts: BTreeMap<usize, _> = lines
        .filter_map(|(line, number)| Some((number, line.strip_prefix("# Source: ")?)))
        .collect();
    let places = entries
        .iter_mut()
        .flat_map(|entry| std::iter::once(&mut entry.location).chain(&mut entry.related));
    for place in places.filter(|place| place.file == render.name) {
        place.template = place
            .template
            .take()
            .or_else(|| Some((*starts.range(..=place.line).next_back()?.1).to_owned()));
        let file = place
            .template
            .as_deref()
            .and_then(|it| Some(chart.join(it.split_once('/')?.1)));
        let template = file.and_then(|file| Some((std::fs::read_to_string(&file).ok()?, file)));
        let whole = || {
            (
                String::new(),
                if chart.is_dir() {
                    chart.join("Chart.yaml")
                } else {
                    chart.to_owned()
                },
            )
        };
        let (text, file) = template.unwrap_or_else(whole);
        place.move_to(file.display().to_string(), &text);
    }
}
