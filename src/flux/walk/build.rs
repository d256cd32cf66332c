//! Builds one Kustomization as kustomize-controller does.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::artifact::{Artifacts, Recipe};
use super::known::Known;
use super::output::{Applied, Failure};
use super::variables::{SUBSTITUTION_SWITCH, Variables};
use crate::flux::model::key::Key;
use crate::flux::model::kustomization::{self, BUILD_FIELDS};
use crate::flux::model::substitute::has_unknown;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::json::View;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

/// kustomize refuses a file in which all of these are empty. Flux applies nothing for it.
const CONTENT_FIELDS: [&str; 6] = [
    "resources",
    "bases",
    "components",
    "generators",
    "configMapGenerator",
    "secretGenerator",
];

/// All that decides a build.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Build {
    pub source: Recipe,
    source_name: String,
    pub folder: String,
    /// The part of `spec` that changes the kustomize file.
    fields: Value,
    may_lack_components: bool,
    variables: Option<Variables>,
}

impl Build {
    pub(super) fn of(declaration: &Value, known: &Known) -> Result<Self, Failure> {
        let spec = &declaration["spec"];
        if ["path", "targetNamespace", "components"]
            .iter()
            .any(|field| has_unknown(&spec[field]))
        {
            return Err(anyhow!(
                "its path or its namespace has a variable that is not in Git: pass it with --var"
            )
            .into());
        }

        let mut fields = Value::from_iter(BUILD_FIELDS.map(|field| (field, spec[field].clone())));
        // Flux adds this metadata only after the substitution, which it therefore cannot turn off.
        for place in ["/commonMetadata/labels", "/commonMetadata/annotations"] {
            if let Some(Value::Object(entries)) = fields.pointer_mut(place) {
                entries.remove(SUBSTITUTION_SWITCH);
            }
        }

        let source = Key::named_by(&spec["sourceRef"], declaration);
        Ok(Self {
            source: known.files(source).map_err(Failure::of_source(source))?,
            source_name: source.to_string(),
            folder: path::join("", spec["path"].text())
                .context("its path leads out of its source")?,
            fields,
            may_lack_components: spec["ignoreMissingComponents"].is_true(),
            variables: Variables::of(declaration, known),
        })
    }

    /// `title` is what messages call the result.
    pub(super) fn run(&self, title: &str, artifacts: &Artifacts) -> Result<Applied, Failure> {
        let tree = artifacts
            .get(&self.source)
            .map_err(Failure::of_source(&self.source_name))?;
        let (built, files_read) = self
            .kustomize(&tree, artifacts.tools)
            .map_err(|error| self.explained(&error, &tree))?;
        let built = Source::new(title, built).map_err(anyhow::Error::from)?;

        let mut applied = match &self.variables {
            Some(variables) => variables.substitute(&built)?,
            None => Applied::read(built, "default")?,
        };
        applied.files_read = files_read;

        let may_be_taken = |name: &str| is_manifest(name) || !path::file_name(name).contains('.');
        let unseen = unseen_files(&tree, |name| {
            path::within(name, &self.folder).is_some() && may_be_taken(name)
        });
        applied.notes.splice(..0, unseen);

        for (origin, home) in &mut applied.homes {
            let file = self
                .origin_file(origin)
                .and_then(|name| tree.files.get(&name));
            *home = file.and_then(|file| file.home.clone());
        }
        Ok(applied)
    }

    /// Returns what kustomize prints, and the files of the checkout that it has read.
    fn kustomize(&self, tree: &Tree, tools: &Tools) -> Result<(Vec<u8>, Vec<String>)> {
        let index = self.kustomize_file(tree)?;
        if CONTENT_FIELDS
            .iter()
            .all(|field| index[field].items().is_empty())
        {
            return Ok(Default::default());
        }

        let selection = tools.select(tree, &self.folder, &index)?;
        let files = selection.files.files.values();
        let files_read = files
            .filter_map(|file| file.home.as_deref())
            .map(str::to_owned)
            .collect();
        Ok((tools.kustomize(&selection)?, files_read))
    }

    /// The kustomize file that Flux would write at the path.
    fn kustomize_file(&self, tree: &Tree) -> Result<Value> {
        let mut file = match tree.index_in(&self.folder) {
            Some(name) => {
                yaml::parse(&tree.files[&name].source(&name)?.text).with_context(|| name.clone())?
            }
            None if tree.has_folder(&self.folder) => {
                json!({"resources": scanned(tree, &self.folder)})
            }
            None => bail!("its path, {}, does not exist", self.folder),
        };
        if !file.is_object() && !file.is_null() {
            bail!("the kustomize file in {} is not a mapping", self.folder);
        }

        let mut fields = self.fields.clone();
        if self.may_lack_components
            && let Some(components) = fields["components"].as_array_mut()
        {
            components.retain(|component| {
                path::join(&self.folder, component.text())
                    .is_some_and(|folder| tree.index_in(&folder).is_some())
            });
        }

        kustomization::adapt(&mut file, &fields);
        Ok(file)
    }

    /// A build often fails over a file that the user can see and Flux cannot.
    fn explained(&self, error: &anyhow::Error, tree: &Tree) -> anyhow::Error {
        let message = format!("{error:#}");
        let is_suspect = |name: &str| {
            message.contains(path::file_name(name)) || path::within(name, &self.folder).is_some()
        };
        match unseen_files(tree, is_suspect) {
            Some(cause) => anyhow!("{message}. {cause}"),
            None => anyhow!(message),
        }
    }

    /// The file of the source that kustomize's origin annotation names. A remote object has none.
    fn origin_file(&self, annotation: &str) -> Option<String> {
        let origin = yaml::parse(annotation).ok()?;
        if !origin["repo"].is_null() {
            return None;
        }
        path::join(
            &self.folder,
            origin["path"]
                .nonempty()
                .or(origin["configuredIn"].nonempty())?,
        )
    }
}

fn unseen_files(tree: &Tree, is_relevant: impl Fn(&str) -> bool) -> Option<String> {
    let mut unseen = tree.left_out.iter().filter(|(name, _)| is_relevant(name));
    let (name, reason) = unseen.next()?;
    Some(match unseen.count() {
        0 => format!("Flux does not see {name}, which {reason}"),
        more => format!("Flux does not see {name}, which {reason}, nor {more} more"),
    })
}

pub(super) fn is_manifest(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}

/// What Flux takes from a folder that has no kustomize file: each manifest, but a subfolder that has one as a whole.
fn scanned(tree: &Tree, folder: &str) -> BTreeSet<String> {
    let has_index = |subfolder: &&str| {
        !subfolder.is_empty() && tree.index_in(&path::below(folder, subfolder)).is_some()
    };

    let mut resources = BTreeSet::new();
    for (name, _) in tree.below(folder) {
        if let Some(outermost) = path::ancestors(path::parent(name)).filter(has_index).last() {
            resources.insert(format!("./{outermost}"));
        } else if is_manifest(name) {
            resources.insert(format!("./{name}"));
        }
    }
    resources
}
