//! Renders one HelmRelease as helm-controller does.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::artifact::Recipe;
use super::capabilities;
use super::chart::{Chart, ChartPlace, ChartRecipe};
use super::known::{Known, Reading};
use super::output::{Applied, Failure};
use super::post_render::{OurPatch, gate_fault, post_rendered};
use super::values::Values;
use crate::flux::model::helm_release::release_name;
use crate::flux::model::key::Key;
use crate::flux::model::substitute::{UNKNOWN, has_unknown};
use crate::k8s::manifest::{self, Manifest};
use crate::repo::chart::WITHOUT_SCHEMA;
use crate::repo::tools::Tools;
use crate::syntax::json::View;
use crate::syntax::stream::Source;
use crate::targets;

/// All that decides a render, but for the CRDs of other units.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Render {
    pub(super) chart: ChartRecipe,
    /// The Flux source of that chart.
    source_name: String,
    name: String,
    namespace: String,
    values: Values,
    /// The same with a mark for each value that Git does not settle, to see whether one reaches a name.
    marked_values: Values,
    kube_version: String,
    flags: Vec<String>,
    /// The part of `spec` that applies after Helm.
    afterwards: Value,
}

/// What a render takes from the rest of the walk.
pub(super) struct Surroundings<'a> {
    pub chart: &'a Chart,
    /// The API versions that other units' CRDs serve.
    pub api_versions: &'a [String],
    /// Texts that no message may show.
    pub secrets: &'a [String],
    pub tools: &'a Tools,
}

impl Render {
    pub(super) fn of(release: &Value, known: &Known) -> Result<Self, Failure> {
        let spec = &release["spec"];
        let namespace = spec["targetNamespace"]
            .nonempty()
            .unwrap_or(Key::of(release).namespace);
        let naming = [
            &release["metadata"]["name"],
            &spec["releaseName"],
            &spec["chart"],
            &spec["chartRef"],
        ];
        if namespace.contains(UNKNOWN) || naming.into_iter().any(has_unknown) {
            let cause = "its name, its namespace or its chart has a variable that is not in Git: pass it with --var";
            return Err(anyhow!(cause).into());
        }

        let source = Key::named_by(
            spec.get("chartRef")
                .unwrap_or(&spec["chart"]["spec"]["sourceRef"]),
            release,
        );
        let afterwards = ["postRenderers", "postRenderStrategy", "commonMetadata"];
        Ok(Self {
            chart: known.chart(release).map_err(Failure::of_source(source))?,
            source_name: source.to_string(),
            name: release_name(release),
            namespace: namespace.to_owned(),
            values: Values::of(release, known, Reading::Likely)?,
            marked_values: Values::of(release, known, Reading::Marked)?,
            kube_version: known.settings.kube_version().to_owned(),
            flags: flags(&spec["install"], &known.settings.api_versions),
            afterwards: Value::from_iter(afterwards.map(|field| (field, spec[field].clone()))),
        })
    }

    /// A remote repository fails for all its charts alike. A folder that is missing concerns one release.
    pub(super) fn without_chart(&self, error: anyhow::Error) -> Failure {
        match &self.chart.place {
            ChartPlace::Local {
                source: Recipe::Checkout { .. },
                ..
            } => error.into(),
            // Many OCIRepositories often name one chart.
            ChartPlace::Remote(chart) if chart.version.is_none() => {
                Failure::of_source(&chart.url)(error)
            }
            _ => Failure::of_source(&self.source_name)(error),
        }
    }

    /// The result is without our own patch, so that the gate that fits it can be worked out.
    pub(super) fn run(&self, title: &str, around: &Surroundings) -> Result<Applied> {
        let error = match self.apply(title, around) {
            Ok(applied) => return Ok(applied),
            Err(error) => error,
        };

        // A chart's message can quote a value in any form. So the message shown is that of a render without secrets.
        let Some(masked) = self.values.without_secrets(around.secrets) else {
            return Err(error);
        };
        let without_secrets = Self {
            values: masked.clone(),
            marked_values: masked,
            ..self.clone()
        };
        Err(match without_secrets.apply(title, around) {
            Err(error) => error.context(format!("with {UNKNOWN} for each secret value")),
            Ok(_) => anyhow!(
                "{} fails on a value from a Secret or from --var. Its message is left out, since it may quote that value",
                around.chart.label
            ),
        })
    }

    fn apply(&self, title: &str, around: &Surroundings) -> Result<Applied> {
        let mut notes = Vec::new();
        if !self.values.lacking.is_empty() {
            notes.push(format!(
                "it is rendered without {}",
                self.values.lacking.join("; ")
            ));
        }

        let mut templated = self
            .template(title, &self.values, around)
            .with_context(|| notes.first().unwrap_or(&around.chart.label).clone())?;

        // A chart may well refuse a mark, where it expects a number or a list.
        let has_marks = self.values.files() != self.marked_values.files()
            || self.values.flags() != self.marked_values.flags();
        if has_marks
            && templated.text.contains("Service")
            && let Ok(marked) = self.template(title, &self.marked_values, around)
            && has_unknown_name(&marked)
        {
            templated = marked;
        }

        let text = post_rendered(
            &templated,
            &self.afterwards,
            OurPatch::LeftOut,
            around.tools,
        )
        .context("its postRenderers fail")?;
        Ok(Applied {
            notes,
            lacks_values: !self.marked_values.lacking.is_empty(),
            gate_fault: gate_fault(&templated, &self.afterwards, around.tools)?,
            ..Applied::read(
                Source {
                    name: title.to_owned(),
                    text,
                },
                &self.namespace,
            )?
        })
    }

    fn template(&self, title: &str, values: &Values, around: &Surroundings) -> Result<Source> {
        let Surroundings { chart, tools, .. } = around;
        let helm = tools.helm()?;
        let mut arguments = self.arguments(around);
        arguments.extend(values.flags());
        let files: Vec<&str> = chart
            .values
            .iter()
            .map(String::as_str)
            .chain(values.files())
            .collect();

        let key = json!([helm.identity(), chart.digest, self.name, arguments, files]);
        let rendered = tools.cache.computed(&key, || {
            let scratch = tools.cache.scratch()?;
            for (number, text) in (1..).zip(&files) {
                let file = scratch.path().join(format!("values-{number}.yaml"));
                fs_err::write(&file, text)?;
                // Helm reads this flag as a line of CSV.
                arguments.push(format!(
                    "--values=\"{}\"",
                    file.display().to_string().replace('"', "\"\"")
                ));
            }

            arguments.extend([
                "--".to_owned(),
                self.name.clone(),
                chart.on_disk(tools)?.display().to_string(),
            ]);
            helm.run(&arguments).map_err(|error| tools.tidied(&error))
        })?;
        Ok(Source::new(title, rendered)?)
    }

    fn arguments(&self, around: &Surroundings) -> Vec<String> {
        let mut arguments = vec![
            "template".to_owned(),
            format!("--namespace={}", self.namespace),
            format!("--kube-version={}", self.kube_version),
        ];
        arguments.extend(self.flags.iter().cloned());
        if around.chart.has_archive() {
            arguments.push(WITHOUT_SCHEMA.to_owned());
        }

        if around.chart.may_ask_about_apis() {
            let served = [
                &capabilities::built_in(&self.kube_version),
                around.api_versions,
            ]
            .concat();
            arguments.extend(
                served
                    .iter()
                    .map(|version| format!("--api-versions={version}")),
            );
        }
        arguments
    }
}

fn flags(install: &Value, given_api_versions: &[String]) -> Vec<String> {
    let mut flags = vec!["--skip-tests".to_owned()];
    if install["crds"] != "Skip" && !install["skipCRDs"].is_true() {
        flags.push("--include-crds".to_owned());
    }
    if install["disableHooks"].is_true() {
        flags.push("--no-hooks".to_owned());
    }
    flags.extend(
        given_api_versions
            .iter()
            .map(|version| format!("--api-versions={version}")),
    );
    flags
}

/// Whether a mark has reached the name of something that a gate would ask for.
fn has_unknown_name(render: &Source) -> bool {
    let Ok(manifest) = Manifest::load([render], manifest::Reading::Only(&targets::NEEDS), None)
    else {
        return false;
    };

    manifest
        .objects()
        .filter(|object| {
            object.is("", "Service") || object.pod().is_some() || !object.dials().is_empty()
        })
        .any(|object| {
            object.name().contains(UNKNOWN)
                || object.namespace().unwrap_or_default().contains(UNKNOWN)
        })
}
