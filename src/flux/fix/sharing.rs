//! Which files and folders more than one build takes, in any cluster. A change there reaches them all.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::attempt::UnitIn;
use super::generated::is_generated;
use crate::flux::model::unit_id::UnitId;
use crate::flux::walk::artifact::Artifacts;
use crate::flux::walk::walker::{Depth, Node, Walk, Walker};
use crate::repo::kustomize::RESOURCE_FIELDS;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::json::View;
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::{path, yaml};

/// Walks every other folder that may be a cluster's entry.
///
/// No file need declare a cluster: Terraform or a script can point Flux at any folder. So each folder counts that could
/// be built, and that no known cluster builds.
pub(super) fn walk_other_clusters(walker: &Walker, chosen: &[Walk]) -> Result<Vec<Walk>> {
    let repository = walker.repository;
    let artifacts = Artifacts::new(walker.tools, &repository.tree);
    let walk = |entry: &str| walker.walk_tree(&repository.tree, entry, Depth::BuildsOnly);

    let mut others = Vec::new();
    for entry in repository.declared_entries() {
        if !repository.entries.contains(&entry) {
            others.push(walk(&entry)?);
        }
    }

    let mut reached = HashSet::new();
    for known in chosen.iter().chain(&others) {
        reached.insert(known.entry.clone());
        reached.extend(places_reached(known, &artifacts));
    }

    for (file, folder) in possible_entries(walker) {
        if !reached.contains(file) && reached.insert(folder.to_owned()) {
            tracing::debug!("no known cluster builds {folder}, so it may be a cluster itself");
            let found = walk(folder)?;

            // A folder that merely holds a stray manifest, and cannot be built whole, is no cluster.
            let builds = found.nodes.values().any(|node| node.applied().is_some());
            if builds || repository.tree.index_in(folder).is_some() {
                reached.extend(places_reached(&found, &artifacts));
                others.push(found);
            }
        }
    }

    Ok(others)
}

/// The files that a walk has read, and the folders that it has built.
fn places_reached(walk: &Walk, artifacts: &Artifacts) -> Vec<String> {
    let mut places = Vec::new();
    for node in walk.nodes.values() {
        places.extend(built_folder(node, artifacts));
        places.extend(
            node.applied()
                .iter()
                .flat_map(|applied| applied.files_read.iter().cloned()),
        );
    }
    places
}

/// Each file that no kustomization takes and at which a cluster could start, with its folder. The shallowest is first.
fn possible_entries<'w>(walker: &'w Walker) -> Vec<(&'w str, &'w str)> {
    let tree = &walker.repository.tree;
    let taken: HashSet<_> = bases(tree).collect();

    let overlays = kustomize_files(tree)
        .filter(|(_, index)| index["kind"] != "Component")
        .map(|(name, _)| name);
    let files: BTreeSet<_> = overlays
        .chain(walker.repository.files_with_kustomizations())
        .collect();

    let mut entries: Vec<_> = files
        .into_iter()
        .map(|file| (file, path::parent(file)))
        .collect();
    entries.retain(|&(file, folder)| !taken.contains(file) && !taken.contains(folder));
    entries.sort_by_key(|(file, _)| file.matches('/').count());
    entries
}

pub(super) struct Sharing {
    /// The folder of the checkout that each Kustomization builds.
    folders: HashMap<UnitIn, String>,
    /// How many builds start at each folder, and how many kustomize files take it.
    takers: HashMap<String, usize>,
    /// The folders that Flux takes whole, for want of a kustomize file.
    scanned: HashSet<String>,
    /// The clusters that take a unit from each file.
    readers: HashMap<String, HashSet<String>>,
}

impl Sharing {
    pub(super) fn new<'w>(
        walks: impl Iterator<Item = &'w Walk>,
        checkout: &Tree,
        tools: &Tools,
    ) -> Self {
        let artifacts = Artifacts::new(tools, checkout);
        let mut folders = HashMap::new();
        let mut readers: HashMap<_, HashSet<_>> = HashMap::new();
        for walk in walks {
            for (id, node) in &walk.nodes {
                if let Some(folder) = built_folder(node, &artifacts) {
                    folders.insert(
                        UnitIn {
                            entry: walk.entry.clone(),
                            unit: id.clone(),
                        },
                        folder,
                    );
                }

                let holder = &walk.nodes[node.parent.as_ref().unwrap_or(id)];
                if let Some(home) = holder
                    .applied()
                    .and_then(|applied| applied.home_of(&node.declaration))
                {
                    readers
                        .entry(home.to_owned())
                        .or_default()
                        .insert(walk.entry.clone());
                }
            }
        }

        let mut takers = HashMap::new();
        for folder in folders.values().cloned().chain(bases(checkout)) {
            *takers.entry(folder).or_default() += 1;
        }

        let scanned = folders
            .values()
            .filter(|folder| checkout.index_in(folder).is_none())
            .cloned()
            .collect();
        Self {
            folders,
            takers,
            scanned,
            readers,
        }
    }

    pub(super) fn folder_of(&self, entry: &str, kustomization: &UnitId) -> Option<&str> {
        self.folders
            .get(&UnitIn {
                entry: entry.to_owned(),
                unit: kustomization.clone(),
            })
            .map(String::as_str)
    }

    pub(super) fn is_shared_folder(&self, folder: &str, checkout: &Tree) -> bool {
        self.takers.get(folder).is_some_and(|&count| count > 1)
            || self.would_be_taken(folder, checkout)
    }

    pub(super) fn is_shared_file(&self, file: &str) -> bool {
        self.readers
            .get(file)
            .is_some_and(|clusters| clusters.len() > 1)
    }

    /// Whether a scan from above would take a kustomize folder at this place.
    pub(super) fn would_be_taken(&self, folder: &str, checkout: &Tree) -> bool {
        path::ancestors(folder)
            .skip(1)
            .take_while(|above| checkout.index_in(above).is_none())
            .any(|above| self.scanned.contains(above))
    }
}

/// The folder of the checkout that a Kustomization builds. An ArtifactGenerator may have moved it, so it is told by
/// where a file in it came from.
fn built_folder(node: &Node, artifacts: &Artifacts) -> Option<String> {
    let build = node.build()?;
    let artifact = artifacts.get(&build.source).ok()?;
    let (name, file) = artifact
        .below(&build.folder)
        .min_by_key(|(name, _)| !FILE_NAMES.contains(name))?;
    Some(path::below("", file.home.as_ref()?.strip_suffix(name)?))
}

/// The user's own kustomize files. One that does not parse cannot be built, and so takes nothing.
fn kustomize_files(checkout: &Tree) -> impl Iterator<Item = (&str, Value)> {
    let files = checkout.files.iter();
    files
        .filter(|(name, file)| {
            FILE_NAMES.contains(&path::file_name(name)) && !is_generated(&file.bytes)
        })
        .filter_map(|(name, file)| {
            Some((
                name.as_str(),
                yaml::parse(&file.source(name).ok()?.text).ok()?,
            ))
        })
}

/// The files and folders that kustomize files take, once for each.
fn bases(checkout: &Tree) -> impl Iterator<Item = String> {
    kustomize_files(checkout).flat_map(|(name, index)| {
        let listed = RESOURCE_FIELDS
            .iter()
            .flat_map(|field| index[field].items());
        Vec::from_iter(listed.filter_map(|entry| path::join(path::parent(name), entry.as_str()?)))
    })
}
