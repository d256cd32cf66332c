//! The checkout, and the folders in it at which a cluster starts.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::build::is_manifest;
use crate::flux::model::key::group_of;
use crate::flux::model::{instance, kustomization};
use crate::k8s::manifest::{Manifest, Reading, View};
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::path;
use crate::syntax::stream::Source;
use crate::system::replace::read_if_present;

/// `flux bootstrap` leaves this below a cluster's entry.
const SYNC_FILE: &str = "flux-system/gotk-sync.yaml";

/// The name and the namespace that Flux gives its first source and its first Kustomization.
const FLUX_SYSTEM: &str = "flux-system";

/// Where the repository is on disk.
pub(crate) struct Location {
    pub root: PathBuf,
    /// The user may name a cluster's entry in place of the root.
    named_entry: Option<String>,
}

impl Location {
    pub(crate) fn of(folder: &Path) -> Result<Self> {
        let real = folder
            .canonicalize()
            .with_context(|| format!("cannot read {}", folder.display()))?;
        if !real.is_dir() {
            bail!(
                "{} is a file: name the repository's folder",
                folder.display()
            );
        }

        let Some(entry) = own_entry(&real)? else {
            return Ok(Self {
                root: folder.to_owned(),
                named_entry: None,
            });
        };

        let depth = entry.split('/').count();
        let root = match folder.ancestors().nth(depth) {
            Some(above) if folder.ends_with(&entry) && above.as_os_str().is_empty() => ".".into(),
            Some(above) if folder.ends_with(&entry) => above.to_owned(),
            _ => folder.join("../".repeat(depth)),
        };
        Ok(Self {
            root,
            named_entry: Some(entry),
        })
    }
}

/// Where `folder` is a bootstrapped entry, this returns the way to it from the repository's root.
fn own_entry(folder: &Path) -> Result<Option<String>> {
    let Some(bytes) = read_if_present(&folder.join(SYNC_FILE))? else {
        return Ok(None);
    };

    let root = objects_in(&Source::new(SYNC_FILE, bytes)?)
        .into_iter()
        .find(is_kustomization);
    let written = root.and_then(|root| path::join("", root["spec"]["path"].text()));
    let top = folder.ancestors().find(|above| above.join(".git").exists());
    let in_git = top
        .and_then(|top| folder.strip_prefix(top).ok())
        .map(slashed);

    Ok(written
        .or(in_git)
        .filter(|entry| !entry.is_empty() && folder.ends_with(entry)))
}

pub(crate) struct Repository {
    pub root: PathBuf,
    pub tree: Tree,
    /// The entries that this run is about.
    pub entries: Vec<String>,
}

impl Repository {
    pub(crate) fn open(
        location: Location,
        given_entries: &[String],
        tools: &Tools,
    ) -> Result<Self> {
        let Location { root, named_entry } = location;

        // What Git ignores never reaches Flux.
        let mut skipped = match &tools.git {
            Some(git) => git.ignored_below(&root)?,
            None => HashSet::new(),
        };
        if let Ok(cache) = tools.cache.folder.strip_prefix(root.canonicalize()?) {
            skipped.insert(slashed(cache));
        }

        let mut repository = Self {
            tree: Tree::read_checkout(&root, &skipped)?,
            root,
            entries: Vec::new(),
        };
        for given in given_entries {
            let entry = repository.find_entry(given)?;
            if !repository.entries.contains(&entry) {
                repository.entries.push(entry);
            }
        }
        if given_entries.is_empty() {
            let entry = named_entry.map_or_else(|| repository.only_entry(), Ok)?;
            repository.entries.push(entry);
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

    /// A config file gives a path from the root, and a shell completes one from the working folder.
    fn find_entry(&self, given: &str) -> Result<String> {
        let mut candidates = Vec::new();
        if Path::new(given).is_relative() {
            candidates.extend(path::join("", &given.replace('\\', "/")));
        }
        if let Ok(real) = Path::new(given).canonicalize() {
            candidates.extend(real.strip_prefix(self.root.canonicalize()?).map(slashed));
        }

        let found = candidates
            .into_iter()
            .find(|folder| self.tree.has_folder(folder));
        found.with_context(|| format!("the entry {given} is no folder in {}", self.root.display()))
    }

    fn only_entry(&self) -> Result<String> {
        let root = self.root.display();
        match &Vec::from_iter(self.declared_entries())[..] {
            [only] => return Ok(only.clone()),
            [] => {}
            several => bail!(
                "{root} holds several clusters: choose with --entry, once or more, from {}",
                several.join(", ")
            ),
        }

        let advice = format!("{root} holds no {SYNC_FILE}: name the cluster's folder with --entry");
        let folders: BTreeSet<_> = self.files_with_kustomizations().map(path::parent).collect();
        let depth = |folder: &&str| folder.matches('/').count();
        let Some(least_depth) = folders.iter().map(depth).min() else {
            bail!(advice);
        };

        let nearest: Vec<_> = folders
            .into_iter()
            .filter(|folder| depth(folder) == least_depth)
            .collect();
        bail!("{advice}. It may be: {}", nearest.join(", "))
    }

    /// The entries of `flux bootstrap`, and those in a FluxInstance or in the values of its chart.
    pub(crate) fn declared_entries(&self) -> BTreeSet<String> {
        let mut entries = BTreeSet::new();
        for folder in self
            .tree
            .files
            .keys()
            .filter_map(|name| name.strip_suffix(SYNC_FILE))
        {
            if folder.is_empty() || folder.ends_with('/') {
                entries.insert(path::below("", folder));
            }
        }

        let synced = instance_syncs(&self.tree).map(|(entry, _)| entry);
        entries.extend(synced.filter(|entry| self.tree.has_folder(entry)));
        entries
    }

    /// The files that hold one of Flux's Kustomizations.
    pub(crate) fn files_with_kustomizations(&self) -> impl Iterator<Item = &str> {
        objects_with(&self.tree, kustomization::GROUP)
            .filter(|(_, object)| is_kustomization(object))
            .map(|(file, _)| file)
    }
}

pub(super) fn is_kustomization(object: &Value) -> bool {
    object["kind"] == kustomization::KIND && group_of(object) == kustomization::GROUP
}

/// Each object that holds a FluxInstance with a `sync`, after the entry that this names.
fn instance_syncs(tree: &Tree) -> impl Iterator<Item = (String, Value)> {
    objects_with(tree, "sync:").filter_map(|(_, object)| {
        let entry = path::join("", instance::spec_in(&object)["sync"]["path"].as_str()?)?;
        Some((entry, object))
    })
}

/// The Kustomization that the walk starts with. Its own build may then declare it otherwise.
pub(super) fn first_kustomization(tree: &Tree, entry: &str) -> Value {
    let sync_file = tree
        .files
        .get(&path::below(entry, SYNC_FILE))
        .and_then(|file| file.source(SYNC_FILE).ok());
    let bootstrapped = sync_file.iter().flat_map(objects_in).find(is_kustomization);

    let (name, namespace, source) = if let Some(root) = &bootstrapped {
        (
            root["metadata"]["name"].clone(),
            root["metadata"]["namespace"].clone(),
            root["spec"]["sourceRef"].clone(),
        )
    } else {
        let holder = instance_syncs(tree)
            .find(|(own, _)| own == entry)
            .map(|(_, holder)| holder)
            .unwrap_or_default();
        let sync = &instance::spec_in(&holder)["sync"];
        let namespace = holder["spec"]["targetNamespace"]
            .nonempty()
            .or(holder["metadata"]["namespace"].nonempty());
        let name = sync["name"].nonempty().or(namespace).unwrap_or(FLUX_SYSTEM);
        let kind = sync["kind"].nonempty().unwrap_or("GitRepository");
        (
            json!(name),
            json!(namespace),
            json!({"kind": kind, "name": name}),
        )
    };

    json!({
        "apiVersion": format!("{}/v1", kustomization::GROUP),
        "kind": kustomization::KIND,
        "metadata": {
            "name": name.nonempty().unwrap_or(FLUX_SYSTEM),
            "namespace": namespace.nonempty().unwrap_or(FLUX_SYSTEM),
        },
        "spec": {"path": entry, "sourceRef": source},
    })
}

/// The objects in the manifests that have `word`, each after the name of its file.
fn objects_with<'t>(tree: &'t Tree, word: &'t str) -> impl Iterator<Item = (&'t str, Value)> {
    let files = tree
        .files
        .iter()
        .filter(move |(name, file)| is_manifest(name) && file.contains(word));
    files.flat_map(|(name, file)| {
        let objects = file
            .source(name)
            .map(|source| objects_in(&source))
            .unwrap_or_default();
        objects.into_iter().map(|object| (name.as_str(), object))
    })
}

/// A file that does not parse gives none. If a build takes it, that build reports the error.
fn objects_in(source: &Source) -> Vec<Value> {
    let objects = Manifest::load([source], Reading::Objects, None).map(Manifest::into_objects);
    objects
        .into_iter()
        .flatten()
        .map(|object| object.value)
        .collect()
}

fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace('\\', "/")
}
