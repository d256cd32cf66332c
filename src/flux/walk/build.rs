//! Builds one Kustomization as kustomize-controller does.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::artifact::{Artifact, Artifacts, Recipe};
use super::known::{Known, referent};
use super::output::Output;
use crate::flux::model::kustomization::{self, BUILD_FIELDS};
use crate::flux::model::substitute::{Expansion, UNKNOWN};
use crate::k8s::manifest::parse_document;
use crate::repo::tools::Tools;
use crate::repo::tree::{File, Tree};
use crate::syntax::json::{Labels, View};
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

const SUBSTITUTION_SWITCH: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// All that decides a build.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Build {
    pub source: Recipe,
    pub folder: String,
    /// The part of `spec` that changes the kustomize file.
    fields: Value,
    may_lack_components: bool,
    variables: Option<Labels>,
    /// A source of variables that Git does not hold.
    unseen_variables: Option<String>,
}

impl Build {
    pub(crate) fn of(declaration: &Value, known: &Known) -> Result<Self> {
        let spec = &declaration["spec"];
        if ["path", "targetNamespace", "components"]
            .iter()
            .any(|it| spec[it].any_text(&|it| it.contains(UNKNOWN)))
        {
            bail!(
                "its path or its namespace has a variable that is not in Git: pass it with --var"
            );
        }
        let mut fields: Value = BUILD_FIELDS
            .into_iter()
            .map(|field| (field, spec[field].clone()))
            .collect();
        // Flux adds this metadata only after the substitution, which it therefore cannot turn off.
        for entries in fields["commonMetadata"]
            .as_object_mut()
            .into_iter()
            .flat_map(|it| it.values_mut())
        {
            entries
                .as_object_mut()
                .map(|it| it.remove(SUBSTITUTION_SWITCH));
        }
        Ok(Self {
            source: known.files(referent(&spec["sourceRef"], declaration))?,
            folder: path::join("", spec["path"].text())
                .context("its path leads out of its source")?,
            fields,
            may_lack_components: spec["ignoreMissingComponents"].is_true(),
            variables: known.variables(declaration),
            unseen_variables: known.unseen_variables(declaration),
        })
    }

    pub(crate) fn run(&self, name: &str, artifacts: &Artifacts) -> Result<Output> {
        let (artifact, tools) = (artifacts.get(&self.source)?, artifacts.tools);
        let tree = &artifact.tree;
        let built = self.kustomize_file(tree).and_then(|file| {
            let key = json!([
                "build",
                tools.kustomize_identity(),
                artifact.digest,
                self.folder,
                file
            ]);
            let is_empty = [
                "resources",
                "bases",
                "components",
                "generators",
                "configMapGenerator",
                "secretGenerator",
            ]
            .iter()
            .all(|list| file[list].items().is_empty());
            if is_empty {
                Ok(Vec::new())
            } else {
                tools
                    .cache
                    .computed(&key, || self.kustomize(&file, &artifact, tools))
            }
        });
        let unseen = |is_relevant: &dyn Fn(&str) -> bool| {
            let mut all = tree.left_out.iter().filter(|(name, _)| is_relevant(name));
            all.next().map(|(name, why)| match all.count() {
                0 => format!("Flux does not see {name}, which {why}"),
                more => format!("Flux does not see {name}, which {why}, nor {more} more"),
            })
        };
        let built = built.map_err(|error| {
            let is_named = |name: &str| format!("{error:#}").contains(path::file_name(name));
            let cause =
                unseen(&|name| is_named(name) || path::within(name, &self.folder).is_some());
            anyhow!(
                "{error:#}{}",
                cause.map(|cause| format!(". {cause}")).unwrap_or_default()
            )
        })?;
        let mut source = Source::new(name, built)?;
        let may_be_taken = |name: &str| is_manifest(name) || !path::file_name(name).contains('.');
        let mut notes = Vec::from_iter(unseen(&|name| {
            path::within(name, &self.folder).is_some() && may_be_taken(name)
        }));
        if let Some(variables) = &self.variables {
            let mut expansion = Expansion::new(variables);
            source.text = substituted(&source, &mut expansion)?;
            let listed = |names: BTreeSet<String>| {
                Some(Vec::from_iter(names).join(", ")).filter(|it| !it.is_empty())
            };
            notes.extend(listed(expansion.unknown).map(|names| {
                format!("Git holds no readable value for {names}: pass it with --var")
            }));
            notes.extend(listed(expansion.defaulted).zip(self.unseen_variables.as_ref()).map(|(names, unseen)| {
                format!("the default is taken for {names}, though {unseen} is not in Git. If that sets it, pass it with --var")
            }));
        }
        let mut output = Output::read(source, "default", notes)?;
        for (origin, home) in &mut output.homes {
            let origin = yaml::parse(origin).unwrap_or_default();
            let Some(file) = origin["path"]
                .nonempty()
                .or(origin["configuredIn"].nonempty())
            else {
                continue;
            };
            if origin["repo"].is_null() && !file.contains("://") {
                let inside = path::join(&self.folder, file).and_then(|file| tree.files.get(&file));
                home.clone_from(
                    &inside
                        .with_context(|| format!("it loads {file}, which is outside its source"))?
                        .home,
                );
            }
        }
        Ok(output)
    }

    /// The kustomize file that Flux would write at the path.
    fn kustomize_file(&self, tree: &Tree) -> Result<Value> {
        let mut file = match tree.index_in(&self.folder) {
            Some(name) => {
                yaml::parse(&tree.files[&name].source(&name)?.text).with_context(|| name.clone())?
            }
            None if tree.below(&self.folder).next().is_none() => {
                bail!("its path, {}, does not exist", self.folder)
            }
            None => json!({"resources": scanned(tree, &self.folder)}),
        };
        if !file.is_object() && !file.is_null() {
            bail!("the kustomize file in {} is not a mapping", self.folder);
        }
        let mut fields = self.fields.clone();
        if let Some(components) = fields["components"]
            .as_array_mut()
            .filter(|_| self.may_lack_components)
        {
            components.retain(|it| {
                path::join(&self.folder, it.text()).is_some_and(|it| tree.index_in(&it).is_some())
            });
        }
        kustomization::adapt(&mut file, &fields);
        Ok(file)
    }

    /// Several builds may share the path, or take it as a base. So the changed file goes into a twin of the
    /// folder, from which every relative path leads to the same place.
    fn kustomize(&self, file: &Value, artifact: &Artifact, tools: &Tools) -> Result<Vec<u8>> {
        let original = artifact.folder(tools)?.join(&self.folder);
        let prefix = format!(
            "{}.build-",
            original.file_name().unwrap_or_default().display()
        );
        let twin =
            tempfile::TempDir::with_prefix_in(prefix, original.parent().unwrap_or(&original))?;
        let mut files = artifact.tree.subtree(&self.folder);
        files
            .files
            .retain(|name, _| !FILE_NAMES.contains(&name.as_str()));
        files.files.insert(
            FILE_NAMES[0].to_owned(),
            File::new(yaml::to_string(file).as_bytes(), None),
        );
        files.write_to(twin.path())?;
        tools.kustomize(twin.path())
    }
}

fn is_manifest(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}

/// What Flux takes from a folder that has no kustomize file.
fn scanned(tree: &Tree, folder: &str) -> BTreeSet<String> {
    let taken = tree.below(folder).filter_map(|(name, _)| {
        let folders = path::ancestors(path::parent(name)).filter(|it| !it.is_empty());
        let outermost = folders
            .filter(|it| tree.index_in(&path::below(folder, it)).is_some())
            .last();
        outermost.or(is_manifest(name).then_some(name))
    });
    taken.map(|name| format!("./{name}")).collect()
}

fn substituted(built: &Source, expansion: &mut Expansion) -> Result<String> {
    let mut text = String::new();
    for document in built.documents() {
        let object = if document.text().contains('$') {
            parse_document(&document)?
        } else {
            Value::Null
        };
        let metadata = &object["metadata"];
        if object.is_null()
            || ["labels", "annotations"]
                .iter()
                .any(|it| metadata[it][SUBSTITUTION_SWITCH] == "disabled")
        {
            text += document.text();
        } else {
            let subject = format!("{}/{}", object["kind"].text(), metadata["name"].text());
            text += &expansion
                .expand(document.text())
                .map_err(|cause| anyhow!("in {subject}, {cause}"))?;
        }
    }
    Ok(text)
}
