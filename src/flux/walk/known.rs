//! The objects that a walk has found so far, and the files or the chart that each source among them stands for.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::artifact::{CopyStep, Recipe};
use super::chart::{ChartPlace, ChartRecipe};
use super::output::Applied;
use crate::flux::model::key::Key;
use crate::flux::model::substitute::{UNKNOWN, has_unknown};
use crate::repo::download::RemoteChart;
use crate::repo::git::Revision;
use crate::settings::FleetSettings;
use crate::syntax::json::{self, Labels, View};

/// SOPS leaves keys readable, and starts each value that it has encrypted with this.
pub(super) const SEALED: &str = "ENC[";

/// Sources can include each other.
const MAX_SOURCE_DEPTH: usize = 8;

const BOOTSTRAP_SOURCE: Key = Key {
    kind: "GitRepository",
    namespace: "flux-system",
    name: "flux-system",
};

/// How to read a value that Git does not settle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    /// Take its default.
    Likely,
    /// Put [`UNKNOWN`] in its place, to see where it ends up.
    Marked,
}

pub(super) struct Known<'a> {
    objects: HashMap<Key<'a>, &'a Value>,
    /// The marked reading of the objects for which that differs.
    marked: HashMap<Key<'a>, &'a Value>,
    /// The source of the Kustomization at the entry.
    root_source: Key<'a>,
    checkout: &'a Path,
    pub settings: &'a FleetSettings,
}

impl<'a> Known<'a> {
    pub(super) fn new(
        applied: &[&'a Applied],
        root: &'a Value,
        checkout: &'a Path,
        settings: &'a FleetSettings,
    ) -> Self {
        let facts = applied.iter().flat_map(|applied| &applied.facts);
        let marked = applied.iter().flat_map(|applied| &applied.marked_facts);
        Self {
            objects: facts.map(|object| (Key::of(object), &**object)).collect(),
            marked: marked.map(|object| (Key::of(object), object)).collect(),
            root_source: Key::named_by(&root["spec"]["sourceRef"], root),
            checkout,
            settings,
        }
    }

    pub(super) fn get<'k>(&'k self, key: Key<'k>) -> Option<&'k Value> {
        self.objects.get(&key).copied()
    }

    pub(super) fn read<'k>(&'k self, object: &'k Value, reading: Reading) -> &'k Value {
        match self.marked.get(&Key::of(object)) {
            Some(marked) if reading == Reading::Marked => marked,
            _ => object,
        }
    }

    /// The entries of a ConfigMap or a Secret. One that is encrypted has the value [`UNKNOWN`].
    pub(super) fn data(&self, key: Key, reading: Reading) -> Option<Labels> {
        let object = self.read(self.get(key)?, reading);

        let mut entries = Labels::new();
        for field in ["data", "stringData"] {
            for (name, text) in object[field].labels() {
                let plain = if text.starts_with(SEALED) || text == UNKNOWN {
                    UNKNOWN.to_owned()
                } else if key.kind == "Secret" && field == "data" {
                    String::from_utf8_lossy(&json::decode_base64(&text)).into_owned()
                } else {
                    text
                };
                entries.insert(name, plain);
            }
        }
        Some(entries)
    }

    /// The values of the variables that come from a Secret or from the user. Any of them may be a password.
    pub(super) fn secret_variables(&self) -> Vec<String> {
        let mut secrets: Vec<_> = self.settings.variables.values().cloned().collect();
        for object in self.objects.values() {
            let references = object["spec"]["postBuild"]["substituteFrom"].items().iter();
            for reference in references.filter(|reference| reference["kind"] == "Secret") {
                let data = self.data(Key::named_by(reference, object), Reading::Likely);
                secrets.extend(data.unwrap_or_default().into_values());
            }
        }

        secrets
            .iter_mut()
            .for_each(|secret| *secret = secret.trim().replace('\n', ""));
        secrets.retain(|secret| !secret.is_empty() && secret != UNKNOWN);
        secrets.sort_unstable();
        secrets.dedup();
        secrets
    }

    fn spec_of<'k>(&'k self, key: Key<'k>) -> &'k Value {
        self.get(key).map_or(&Value::Null, |source| &source["spec"])
    }

    /// A source that is to be fetched, of which Git has to say where it is.
    fn fetchable<'k>(&'k self, key: Key<'k>) -> Result<&'k Value> {
        let source = self
            .get(key)
            .with_context(|| format!("{key} is not in Git"))?;
        if ["url", "ref", "chart", "version"]
            .iter()
            .any(|field| has_unknown(&source["spec"][field]))
        {
            bail!("{key} has a variable that is not in Git: pass it with --var");
        }
        Ok(source)
    }

    /// Whether the user has named a folder for this source.
    fn is_replaced(&self, key: Key) -> bool {
        self.settings.sources.contains_key(&option_name(key))
            || self
                .settings
                .sources_in_checkout
                .contains_key(&option_name(key))
    }

    /// The files of that folder.
    fn replacement(&self, key: Key, ignore: String) -> Option<Recipe> {
        match self.settings.sources.get(&option_name(key)) {
            Some(folder) if folder.canonicalize().ok() == self.checkout.canonicalize().ok() => {
                Some(Recipe::Checkout { ignore })
            }
            Some(folder) => Some(Recipe::Folder {
                path: folder.clone(),
                ignore,
            }),
            None => {
                let folder = self.settings.sources_in_checkout.get(&option_name(key))?;
                Some(Recipe::Copies(vec![CopyStep::of_folder(
                    Recipe::Checkout { ignore },
                    folder,
                    "",
                )]))
            }
        }
    }

    fn is_checkout(&self, key: Key) -> bool {
        let (spec, root_spec) = (self.spec_of(key), self.spec_of(self.root_source));
        let has_same_address = !spec["url"].is_null()
            && spec["url"] == root_spec["url"]
            && spec["ref"] == root_spec["ref"];
        key == self.root_source || has_same_address || key == BOOTSTRAP_SOURCE
    }

    pub(super) fn files(&self, key: Key) -> Result<Recipe> {
        self.files_within(key, MAX_SOURCE_DEPTH)
    }

    fn files_within(&self, key: Key, depth: usize) -> Result<Recipe> {
        let depth = depth
            .checked_sub(1)
            .with_context(|| format!("{key} includes itself"))?;
        let own = self.own_files(key, depth)?;
        let includes = self.spec_of(key)["include"].items();
        if includes.is_empty() {
            return Ok(own);
        }

        let mut steps = vec![CopyStep::of_folder(own, "", "")];
        for include in includes {
            let name = include["repository"]["name"].text();
            let source = self.files_within(Key { name, ..key }, depth)?;
            steps.push(CopyStep::of_folder(
                source,
                include["fromPath"].text(),
                include["toPath"].nonempty().unwrap_or(name),
            ));
        }
        Ok(Recipe::Copies(steps))
    }

    fn own_files(&self, key: Key, depth: usize) -> Result<Recipe> {
        let spec = self.spec_of(key);
        let ignore = spec["ignore"].text().to_owned();
        if let Some(recipe) = self.replacement(key, ignore.clone()) {
            return Ok(recipe);
        }
        if self.is_checkout(key) {
            return Ok(Recipe::Checkout { ignore });
        }

        let hint = format!("name its folder with --source {}=FOLDER", option_name(key));
        match key.kind {
            "ExternalArtifact" => self.generated(key, depth).context(hint),
            _ if spec.is_null() => bail!("{key} is not in Git: {hint}"),
            "GitRepository" => Ok(Recipe::Git {
                url: self.fetchable(key)?["spec"]["url"].text().to_owned(),
                revision: revision(&spec["ref"]),
                ignore,
            }),
            _ => bail!("the files of {key} cannot be fetched: {hint}"),
        }
    }

    /// The files of an ExternalArtifact, by the ArtifactGenerator that makes it.
    fn generated(&self, key: Key, depth: usize) -> Result<Recipe> {
        let (generator, artifact) = self
            .objects
            .iter()
            .filter(|(own, _)| own.kind == "ArtifactGenerator" && own.namespace == key.namespace)
            .find_map(|(_, generator)| {
                let artifacts = generator["spec"]["artifacts"].items();
                Some((
                    generator,
                    artifacts
                        .iter()
                        .find(|artifact| artifact["name"] == key.name)?,
                ))
            })
            .with_context(|| format!("no ArtifactGenerator in Git makes {key}"))?;

        let mut steps = Vec::new();
        for copy in artifact["copy"].items() {
            let strategy = copy["strategy"].nonempty().unwrap_or("Overwrite");
            if strategy != "Overwrite" {
                bail!("{key} is made with the strategy {strategy}, which is not simulated");
            }

            // Both ends are written as `@alias/path`.
            let split = |field: &str| {
                copy[field]
                    .text()
                    .trim_start_matches('@')
                    .split_once('/')
                    .unwrap_or_default()
            };
            let ((alias, from), (_, to)) = (split("from"), split("to"));
            let source = generator["spec"]["sources"]
                .items()
                .iter()
                .find(|source| source["alias"] == alias)
                .with_context(|| format!("{} has no source {alias:?}", Key::of(generator)))?;

            steps.push(CopyStep {
                source: self.files_within(Key::named_by(source, generator), depth)?,
                from: from.to_owned(),
                to: to.to_owned(),
                exclude: copy["exclude"]
                    .items()
                    .iter()
                    .filter_map(View::scalar)
                    .collect(),
            });
        }
        Ok(Recipe::Copies(steps))
    }

    pub(super) fn chart(&self, release: &Value) -> Result<ChartRecipe> {
        let key = Key::named_by(&release["spec"]["chartRef"], release);
        let place = match key.kind {
            "" => return self.chart_from(&release["spec"]["chart"]["spec"], release),
            "HelmChart" => {
                let chart = self.fetchable(key)?;
                return self.chart_from(&chart["spec"], chart);
            }
            "OCIRepository" if !self.is_replaced(key) => {
                ChartPlace::Remote(oci_chart(&self.fetchable(key)?["spec"]))
            }
            _ => ChartPlace::Local {
                source: self.files(key)?,
                path: String::new(),
            },
        };
        Ok(ChartRecipe {
            place,
            values_files: Vec::new(),
            may_lack_values_files: false,
        })
    }

    /// `spec` is that of a HelmChart, or the same inside a HelmRelease.
    fn chart_from(&self, spec: &Value, owner: &Value) -> Result<ChartRecipe> {
        let name = spec["chart"].nonempty().context("it names no chart")?;
        let key = Key::named_by(&spec["sourceRef"], owner);

        let place = if key.kind == "HelmRepository" && !self.is_replaced(key) {
            let repository = &self.fetchable(key)?["spec"];
            ChartPlace::Remote(RemoteChart {
                is_plain_http: repository["insecure"].is_true(),
                ..RemoteChart::in_repository(
                    repository["url"].text(),
                    name,
                    spec["version"].scalar().as_deref(),
                )
            })
        } else {
            ChartPlace::Local {
                source: self.files(key)?,
                path: name.to_owned(),
            }
        };

        Ok(ChartRecipe {
            place,
            values_files: spec["valuesFiles"]
                .items()
                .iter()
                .filter_map(View::scalar)
                .collect(),
            may_lack_values_files: spec["ignoreMissingValuesFiles"].is_true(),
        })
    }
}

/// How `--source` names a source.
fn option_name(key: Key) -> String {
    format!("{}/{}", key.namespace, key.name)
}

/// Reads a GitRepository's `spec.ref`, whose fields win over each other in this order.
fn revision(reference: &Value) -> Revision {
    let field = |name: &str| reference[name].scalar();
    if let Some(commit) = field("commit") {
        Revision::Commit(commit)
    } else if let Some(name) = field("name") {
        Revision::Named(name)
    } else if let Some(range) = field("semver") {
        Revision::Range(range)
    } else if let Some(tag) = field("tag") {
        Revision::Named(format!("refs/tags/{tag}"))
    } else {
        Revision::Named(format!(
            "refs/heads/{}",
            field("branch").as_deref().unwrap_or("master")
        ))
    }
}

/// Reads an OCIRepository's `spec`. A digest wins over a range, and a range over a tag.
fn oci_chart(spec: &Value) -> RemoteChart {
    let field = |name: &str| spec["ref"][name].scalar();
    let mut chart = RemoteChart {
        url: spec["url"].text().to_owned(),
        name: None,
        version: None,
        filter: None,
        is_plain_http: spec["insecure"].is_true(),
    };

    if let Some(digest) = field("digest") {
        chart.url += &format!("@{digest}");
    } else if let Some(range) = field("semver") {
        chart.version = Some(range);
        chart.filter = field("semverFilter");
    } else {
        chart.url += &format!(":{}", field("tag").as_deref().unwrap_or("latest"));
    }
    chart
}
