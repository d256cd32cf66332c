//! Renders one HelmRelease as helm-controller does.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::chart::{Chart, ChartRecipe};
use super::inputs::Values;
use super::known::{Known, key_of};
use super::output::Output;
use crate::contract::marks::GATE_LABEL;
use crate::contract::patch::is_gate_patch;
use crate::flux::model::helm_release::release_name;
use crate::flux::model::kustomization::metadata_patch;
use crate::flux::model::substitute::UNKNOWN;
use crate::k8s::manifest::{Manifest, Reading};
use crate::repo::tools::Tools;
use crate::syntax::json::View;
use crate::syntax::stream::Source;
use crate::syntax::yaml;
use crate::targets;

/// All that decides a render, but for the API versions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Render {
    pub chart: ChartRecipe,
    name: String,
    namespace: String,
    values: Values,
    /// The same with a mark for each value that Git does not hold, to see whether one reaches a name.
    marked_values: Values,
    flags: Vec<String>,
    /// The part of `spec` that applies after Helm.
    afterwards: Value,
}

impl Render {
    pub(crate) fn of(release: &Value, known: &Known) -> Result<Self> {
        let spec = &release["spec"];
        let (name, namespace) = (
            release_name(release),
            spec["targetNamespace"]
                .nonempty()
                .unwrap_or(key_of(release)[1]),
        );
        let naming = json!([
            release["metadata"]["name"],
            spec["releaseName"],
            namespace,
            spec["chart"],
            spec["chartRef"]
        ]);
        if naming.any_text(&|text| text.contains(UNKNOWN)) {
            bail!(
                "its name, its namespace or its chart has a variable that is not in Git: pass it with --var"
            );
        }
        let (install, values) = (&spec["install"], known.values(release, false)?);
        let switches = [
            ("--skip-tests", true),
            (
                "--include-crds",
                install["crds"] != "Skip" && !install["skipCRDs"].is_true(),
            ),
            ("--no-hooks", install["disableHooks"].is_true()),
        ];
        let mut flags: Vec<_> = switches
            .into_iter()
            .filter(|it| it.1)
            .map(|(flag, _)| flag.to_owned())
            .collect();
        flags.push(format!("--kube-version={}", known.settings.kube_version()));
        flags.extend(
            known
                .settings
                .api_versions
                .iter()
                .map(|version| format!("--api-versions={version}")),
        );
        let afterwards = ["postRenderers", "postRenderStrategy", "commonMetadata"]
            .map(|it| (it, spec[it].clone()));
        let (namespace, afterwards) = (namespace.to_owned(), Value::from_iter(afterwards));
        Ok(Self {
            chart: known.chart(release)?,
            name,
            namespace,
            values,
            marked_values: known.values(release, true)?,
            flags,
            afterwards,
        })
    }

    /// The output is without our own patch, so that the gate that fits it can be worked out.
    pub(crate) fn run(
        &self,
        title: &str,
        chart: &Chart,
        api_versions: &[String],
        tools: &Tools,
    ) -> Result<Output> {
        let lacking = self.values.lacking.join("; ");
        let notes = Vec::from_iter(
            (!lacking.is_empty()).then(|| format!("it is rendered without {lacking}")),
        );
        let templated = self.template(&self.values, chart, api_versions, tools);
        let templated =
            templated.with_context(|| notes.first().cloned().unwrap_or(chart.label.clone()))?;
        let mut templated = Source::new(title, templated)?;
        let is_marked = (&self.values.files, &self.values.flags)
            != (&self.marked_values.files, &self.marked_values.flags);
        if is_marked && templated.text.contains("Service") {
            // A chart may well refuse a mark, where it expects a number or a list.
            let marked = self
                .template(&self.marked_values, chart, api_versions, tools)
                .and_then(|it| Ok(Source::new(title, it)?));
            templated = marked.ok().filter(has_unknown_name).unwrap_or(templated);
        }
        let text = post_rendered(&templated, &self.afterwards, false, tools)
            .context("its postRenderers fail")?;
        let gate_fault = gate_fault(&templated, &self.afterwards, tools)?;
        Ok(Output {
            gate_fault,
            ..Output::read(Source { text, ..templated }, &self.namespace, notes)?
        })
    }

    fn template(
        &self,
        values: &Values,
        chart: &Chart,
        api_versions: &[String],
        tools: &Tools,
    ) -> Result<Vec<u8>> {
        let (
            helm,
            Self {
                name,
                namespace,
                flags,
                ..
            },
        ) = (tools.helm()?, self);
        let key = json!([
            helm.identity(),
            chart.files.digest,
            chart.values,
            name,
            namespace,
            values,
            flags,
            api_versions
        ]);
        tools.cache.computed(&key, || {
            let scratch = tools.cache.scratch()?;
            let mut arguments = vec!["template".to_owned(), format!("--namespace={namespace}")];
            for (index, text) in chart.values.iter().chain(&values.files).enumerate() {
                let file = scratch.path().join(format!("values-{}.yaml", index + 1));
                std::fs::write(&file, text)?;
                // Helm reads this flag as a line of CSV.
                arguments.push(format!(
                    "--values=\"{}\"",
                    file.display().to_string().replace('"', "\"\"")
                ));
            }
            arguments.extend(flags.iter().chain(&values.flags).cloned());
            arguments.extend(
                api_versions
                    .iter()
                    .map(|version| format!("--api-versions={version}")),
            );
            let place = chart.files.folder(tools)?.join(&chart.entrance);
            arguments.extend(["--".to_owned(), name.clone(), place.display().to_string()]);
            helm.run(arguments).map_err(|error| tools.tidied(&error))
        })
    }
}

/// Whether a mark has reached the name of something that a gate would ask for.
fn has_unknown_name(render: &Source) -> bool {
    let Ok(manifest) = Manifest::load([render], Reading::Only(&targets::NEEDS), None) else {
        return false;
    };
    let mut named = manifest
        .objects()
        .filter(|it| it.is("", "Service") || it.pod().is_some() || !it.dials().is_empty());
    named.any(|it| {
        it.name().contains(UNKNOWN) || it.namespace().is_some_and(|it| it.contains(UNKNOWN))
    })
}

/// Applies the `postRenderers` of a HelmRelease's `spec` to `render`, and says why our patch among them adds no gate.
pub(crate) fn gate_fault(render: &Source, spec: &Value, tools: &Tools) -> Result<Option<String>> {
    let mut patches = spec["postRenderers"]
        .items()
        .iter()
        .flat_map(|it| it["kustomize"]["patches"].items());
    let Some(ours) = patches.find(|patch| is_gate_patch(patch)) else {
        return Ok(None);
    };
    let marks = |text: &str| text.matches(GATE_LABEL).count();
    let without = marks(&post_rendered(render, spec, false, tools)?);
    Ok(match post_rendered(render, spec, true, tools) {
        Ok(text) if marks(&text) > without => None,
        Ok(_) => Some(format!(
            "is dropped in silence, because it finds no Service {}",
            ours["target"]["name"].text()
        )),
        Err(error) => Some(format!("fails the release: {error:#}")),
    })
}

/// Each entry is one kustomize build.
fn post_rendered(render: &Source, spec: &Value, keeps_gate: bool, tools: &Tools) -> Result<String> {
    let entries = spec["postRenderers"].items().iter().map(|entry| {
        let patches = entry["kustomize"]["patches"]
            .items()
            .iter()
            .filter(|patch| keeps_gate || !is_gate_patch(patch));
        (
            patches.cloned().collect::<Vec<_>>(),
            entry["kustomize"]["images"].items(),
        )
    });
    let last = (
        Vec::from_iter(metadata_patch(&spec["commonMetadata"])),
        &[][..],
    );
    let passes: Vec<_> = entries
        .chain([last])
        .filter(|(patches, images)| patches.len() + images.len() > 0)
        .collect();
    if passes.is_empty() {
        return Ok(render.text.clone());
    }
    // A hook may share its name with another object, which one build would refuse.
    let is_apart = ["nohooks", "separate"].contains(&spec["postRenderStrategy"].text());
    let (hooks, others): (Vec<_>, Vec<_>) = render
        .documents()
        .iter()
        .map(|it| it.text())
        .partition(|text| is_apart && text.contains("helm.sh/hook"));
    let mut text = others.concat();
    for (patches, images) in passes {
        let file = yaml::to_string(
            &json!({"resources": ["render.yaml"], "patches": patches, "images": images}),
        );
        let built = tools
            .cache
            .computed(&json!([tools.kustomize_identity(), file, text]), || {
                let scratch = tools.cache.scratch()?;
                std::fs::write(scratch.path().join("kustomization.yaml"), &file)?;
                std::fs::write(scratch.path().join("render.yaml"), &text)?;
                tools.kustomize(scratch.path())
            });
        text = String::from_utf8(built?)?;
    }
    Ok(text + &hooks.concat())
}
