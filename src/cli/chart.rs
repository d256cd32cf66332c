//! The flags with which `check` renders a chart.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::repo::chart::render;
pub(super) use crate::repo::chart::{is_chart, point_at_templates};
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

impl ChartFlags {
    /// Reads stdin if a flag names it, once for both versions of a chart.
    pub(super) fn stdin(&self) -> Result<Option<Source>> {
        let mut items = self
            .values
            .iter()
            .chain(&self.set_file)
            .flat_map(|list| list.split(','));
        items
            .any(|item| item == "-" || item.ends_with("=-"))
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
        let helm = Program::helm(self.helm.as_deref().unwrap_or("helm"), &[])?;
        let release_name = self.release_name.as_deref().unwrap_or("release");
        let stdin = stdin.map(|source| source.text.as_str());
        Ok(vec![render(
            &helm,
            chart,
            release_name,
            self.for_helm(namespace),
            stdin,
        )?])
    }

    fn for_helm(&self, namespace: Option<&str>) -> Vec<String> {
        let lists = [
            ("values", &self.values),
            ("set", &self.set),
            ("set-string", &self.set_string),
            ("set-file", &self.set_file),
            ("set-json", &self.set_json),
            ("set-literal", &self.set_literal),
            ("api-versions", &self.api_versions),
        ];
        let mut flags = Vec::new();
        for (flag, values) in lists {
            flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }

        let kube_version = self.kube_version.as_deref().unwrap_or(DEFAULT_KUBE_VERSION);
        flags.push(format!("--kube-version={kube_version}"));
        flags.push(format!("--namespace={}", namespace.unwrap_or("default")));
        flags
    }
}
