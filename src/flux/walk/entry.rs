//! The checkout, and the folders in it at which a cluster starts.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::flux::model::kustomization;
use crate::k8s::manifest::{Manifest, Reading, View};
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::path;

/// `flux bootstrap` leaves this below a cluster's entry.
const SYNC_FILE: &str = "flux-system/gotk-sync.yaml";

pub(crate) struct Repository {
    pub(crate) root: PathBuf,
    pub(crate) tree: Tree,
    /// The entries that this run is about.
    pub entries: Vec<String>,
}

impl Repository {
    pub(crate) fn open(folder: &Path, given: &[String], tools: &Tools) -> Result<Self> {
        let real = folder
            .canonicalize()
            .with_context(|| format!("cannot read {}", folder.display()))?;
        if !real.is_dir() {
            bail!(
                "{} is a file: name the repository's folder",
                folder.display()
            );
        }
        let (root, own_entry) =
            root_above(folder, &real).map_or((folder.to_owned(), None), |it| (it.0, Some(it.1)));
        let real = root.canonicalize()?;
        let mut skipped = untracked(&root, tools);
        skipped.extend(tools.cache.folder.strip_prefix(&real).map(slashed));
        let mut repository = Self {
            tree: Tree::read(&root, &skipped, true)?,
            root,
            entries: Vec::new(),
        };
        for entry in given {
            // A shell completes a path from the working folder, and a config file gives it from the root.
            let from_here = Path::new(entry)
                .canonicalize()
                .ok()
                .and_then(|it| it.strip_prefix(&real).ok().map(slashed));
            let from_root = path::join("", &entry.replace('\\', "/"))
                .filter(|_| Path::new(entry).is_relative());
            let found = from_root
                .into_iter()
                .chain(from_here)
                .find(|it| repository.tree.below(it).next().is_some());
            let found = found.with_context(|| {
                format!(
                    "the entry {entry} is no folder in {}",
                    repository.root.display()
                )
            })?;
            repository
                .entries
                .extend((!repository.entries.contains(&found)).then_some(found));
        }
        if given.is_empty() {
            repository
                .entries
                .push(own_entry.map_or_else(|| repository.only_entry(), Ok)?);
        }
        Ok(repository)
    }

    /// What messages call a file of the checkout.
    pub(crate) fn shown(&self, file: &str) -> String {
        if self.root == Path::new(".") {
            file.to_owned()
        } else {
            self.root.join(file).display().to_string()
        }
    }

    fn only_entry(&self) -> Result<String> {
        let list = |entries: BTreeSet<String>| Vec::from_iter(entries).join(", ");
        let (mut declared, root) = (self.declared_entries(), self.root.display());
        match (declared.len(), self.folders_with_kustomizations()) {
            (1, _) => Ok(declared.pop_first().unwrap_or_default()),
            (0, likely) if likely.is_empty() => {
                bail!("{root} holds no {SYNC_FILE}: name the cluster's folder with --entry")
            }
            (0, likely) => {
                let nearest = likely.iter().map(|it| it.matches('/').count()).min();
                let likely = list(
                    likely
                        .into_iter()
                        .filter(|it| Some(it.matches('/').count()) == nearest)
                        .collect(),
                );
                bail!(
                    "{root} holds no {SYNC_FILE}: name the cluster's folder with --entry. It may be: {likely}"
                )
            }
            _ => bail!(
                "{root} holds several clusters: choose with --entry, once or more, from {}",
                list(declared)
            ),
        }
    }

    /// The entries of `flux bootstrap`, and those in a FluxInstance or in the values of its chart.
    fn declared_entries(&self) -> BTreeSet<String> {
        let synced = self
            .tree
            .files
            .keys()
            .filter_map(|name| name.strip_suffix(SYNC_FILE));
        let synced = synced
            .filter(|it| it.is_empty() || it.ends_with('/'))
            .map(|it| path::below("", it));
        let instances = objects_with(&self.tree, "sync:").filter_map(|(_, object)| {
            let instance = if object["kind"] == "FluxInstance" {
                &object["spec"]
            } else {
                &object["spec"]["values"]["instance"]
            };
            path::join("", instance["sync"]["path"].as_str()?)
        });
        synced
            .chain(instances.filter(|it| self.tree.below(it).next().is_some()))
            .collect()
    }

    fn folders_with_kustomizations(&self) -> BTreeSet<String> {
        let all = objects_with(&self.tree, kustomization::GROUP)
            .filter(|(_, object)| is_kustomization(object));
        all.map(|(name, _)| path::parent(name).to_owned()).collect()
    }

    /// Every folder that may be a cluster's entry: the chosen ones first, then the declared ones, and their siblings.
    pub(crate) fn all_entries(&self) -> Vec<String> {
        let is_sibling = |folder: &String| {
            self.entries
                .iter()
                .any(|it| path::parent(it) == path::parent(folder))
        };
        let declared = self.declared_entries();
        // Where the chosen entries declare themselves, other clusters will too.
        let is_undeclared = self.entries.iter().any(|entry| !declared.contains(entry));
        let siblings = self
            .folders_with_kustomizations()
            .into_iter()
            .filter(|it| is_undeclared && is_sibling(it));
        let others: BTreeSet<_> = declared
            .into_iter()
            .chain(siblings)
            .filter(|it| !self.entries.contains(it))
            .collect();
        self.entries.iter().cloned().chain(others).collect()
    }
}

pub(crate) fn is_kustomization(object: &Value) -> bool {
    object["kind"] == kustomization::KIND
        && object["apiVersion"]
            .text()
            .starts_with(kustomization::GROUP)
}

/// The Kustomization that the walk starts with. Its own build may then declare it otherwise.
pub(crate) fn first_kustomization(tree: &Tree, entry: &str) -> Value {
    let folder = tree.subtree(&path::below(entry, path::parent(SYNC_FILE)));
    let synced = objects_with(&folder, kustomization::GROUP)
        .find(|(name, object)| *name == path::file_name(SYNC_FILE) && is_kustomization(object));
    let field = |pointer: &str| {
        synced
            .as_ref()
            .and_then(|(_, it)| it.pointer(pointer))
            .cloned()
    };
    let name = |pointer: &str| field(pointer).unwrap_or("flux-system".into());
    json!({
        "apiVersion": format!("{}/v1", kustomization::GROUP),
        "kind": kustomization::KIND,
        "metadata": {"name": name("/metadata/name"), "namespace": name("/metadata/namespace")},
        "spec": {
            "path": entry,
            "sourceRef": field("/spec/sourceRef").unwrap_or(json!({"kind": "GitRepository", "name": "flux-system"})),
        },
    })
}

/// The objects in the manifests that have `word`. A file that does not parse is left to the build to refuse.
pub(crate) fn objects_with<'t>(
    tree: &'t Tree,
    word: &'t str,
) -> impl Iterator<Item = (&'t str, Value)> {
    let files = tree
        .files
        .iter()
        .filter(|(name, _)| name.ends_with(".yaml") || name.ends_with(".yml"));
    files
        .filter(|(_, file)| memchr::memmem::find(&file.bytes, word.as_bytes()).is_some())
        .flat_map(|(name, file)| {
            let source = file.source(name).ok();
            let objects = Manifest::load(&source, Reading::Objects, None)
                .map(Manifest::into_objects)
                .unwrap_or_default();
            objects
                .into_iter()
                .map(|object| (name.as_str(), object.value))
                .collect::<Vec<_>>()
        })
}

/// Where `folder` is itself an entry, this returns the repository's root, and the way from there to it.
fn root_above(folder: &Path, real: &Path) -> Option<(PathBuf, String)> {
    let source = crate::system::files::read(&folder.join(SYNC_FILE)).ok()?;
    let objects = Manifest::load([&source], Reading::Objects, None)
        .ok()?
        .into_objects();
    let written = objects
        .iter()
        .find(|it| is_kustomization(&it.value))
        .and_then(|it| path::join("", it.spec()["path"].text()));
    let in_git = || {
        real.ancestors()
            .find_map(|top| {
                top.join(".git")
                    .exists()
                    .then(|| real.strip_prefix(top).ok())?
            })
            .map(slashed)
    };
    let entry = written
        .or_else(in_git)
        .filter(|entry| !entry.is_empty() && real.ends_with(entry))?;
    let depth = entry.split('/').count();
    let root = match folder.ends_with(&entry) {
        true => folder.ancestors().nth(depth)?.to_owned(),
        false => folder.join("../".repeat(depth)),
    };
    Some((
        if root.as_os_str().is_empty() {
            ".".into()
        } else {
            root
        },
        entry,
    ))
}

fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace('\\', "/")
}

/// What Git ignores never reaches Flux. Outside a work tree, that is nothing.
fn untracked(root: &Path, tools: &Tools) -> HashSet<String> {
    let words = [
        "-C",
        &root.to_string_lossy(),
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ];
    let listed = tools
        .git()
        .and_then(|git| git.run(words))
        .unwrap_or_default();
    String::from_utf8_lossy(&listed)
        .split('\0')
        .map(|name| name.trim_end_matches('/').to_owned())
        .collect()
}
