//! Which files and folders more than one build takes, in any cluster. A change there reaches them all.

use std::collections::{HashMap, HashSet};

use crate::flux::model::fleet::UnitId;
use crate::flux::walk::artifact::Artifacts;
use crate::flux::walk::walker::{Job, Node, Walk};
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::json::View;
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::{path, yaml};

use super::UnitIn;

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
    pub(super) fn new(walks: &[Walk], checkout: &Tree, tools: &Tools) -> Self {
        let artifacts = Artifacts::new(tools, checkout);
        let (mut folders, mut readers) = (HashMap::new(), HashMap::<_, HashSet<_>>::new());
        for walk in walks {
            for (id, node) in &walk.nodes {
                folders.extend(
                    built_folder(node, &artifacts).map(|it| ((walk.entry.clone(), id.clone()), it)),
                );
                let holder = &walk.nodes[node.parent.as_ref().unwrap_or(id)];
                if let Some(home) = holder
                    .output
                    .as_ref()
                    .ok()
                    .and_then(|it| it.home_of(&node.declaration))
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
            .get(&(entry.to_owned(), kustomization.clone()))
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
        let above = path::ancestors(folder).skip(1);
        above
            .take_while(|it| checkout.index_in(it).is_none())
            .any(|it| self.scanned.contains(it))
    }
}

/// An ArtifactGenerator may have moved the folder, so it is told by a file in it.
fn built_folder(node: &Node, artifacts: &Artifacts) -> Option<String> {
    let Ok(Job::Build(build)) = &node.job else {
        return None;
    };
    let artifact = artifacts.get(&build.source).ok()?;
    let (name, file) = artifact
        .tree
        .below(&build.folder)
        .min_by_key(|(name, _)| !FILE_NAMES.contains(name))?;
    Some(path::below("", file.home.as_ref()?.strip_suffix(name)?))
}

/// The folders that kustomize files take, once for each.
fn bases(checkout: &Tree) -> impl Iterator<Item = String> {
    checkout
        .files
        .iter()
        .filter(|(name, _)| FILE_NAMES.contains(&path::file_name(name)))
        .flat_map(|(name, file)| {
            let index = yaml::parse(&String::from_utf8_lossy(&file.bytes)).unwrap_or_default();
            let listed = ["resources", "bases", "components"]
                .into_iter()
                .flat_map(|key| index[key].items());
            listed
                .filter_map(|it| path::join(path::parent(name), it.as_str()?))
                .collect::<Vec<_>>()
        })
}
