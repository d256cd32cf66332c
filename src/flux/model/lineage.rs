//! Tells which Kustomization applies each file, from the files alone and without a build.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::Value;

use super::kustomization;
use crate::k8s::manifest::{Manifest, Object, View};
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

/// How a file is applied.
pub(super) struct Applier {
    /// The place in the manifest of the Kustomization that applies it.
    pub place: usize,
    /// The namespace that kustomize gives its objects.
    pub namespace: Option<String>,
}

/// The path that this file has in what [`find`] returns.
pub(super) fn file_of(source: &Source) -> String {
    let parts = source
        .name
        .split(['/', '\\'])
        .filter(|part| !["", ".", ".."].contains(part));
    Vec::from_iter(parts).join("/")
}

pub(super) fn find(sources: &[&Source], files: &Manifest) -> HashMap<String, Applier> {
    let folders = Folders::of(sources);

    let mut starts = Vec::new();
    for (place, object) in files.all().iter().enumerate() {
        if object.is(kustomization::GROUP, kustomization::KIND)
            && let Some(folder) = folders.built_by(object)
        {
            starts.push((folder, place));
        }
    }
    // Of two Kustomizations that take one file, the one with the longer path is the nearer, and counts.
    starts.sort_by_key(|(folder, _)| Reverse(folder.len()));

    let mut appliers = HashMap::new();
    for (folder, place) in starts {
        let target_namespace = files.all()[place].spec()["targetNamespace"].nonempty();
        let mut queue = VecDeque::from([(folder, target_namespace)]);
        while let Some((taken, namespace)) = queue.pop_front() {
            if appliers.contains_key(&taken) {
                continue;
            }

            let own_namespace = folders
                .indexes
                .get(&taken)
                .and_then(|index| index["namespace"].nonempty());
            let below = folders.taken_by(&taken).into_iter();
            queue.extend(below.map(|inner| (inner, namespace.or(own_namespace))));
            appliers.insert(
                taken,
                Applier {
                    place,
                    namespace: namespace.map(str::to_owned),
                },
            );
        }
    }
    appliers
}

/// The folders that the names of the files show.
#[derive(Default)]
struct Folders {
    /// The files and folders in each.
    entries: HashMap<String, HashSet<String>>,
    /// The kustomize file of each that has one.
    indexes: HashMap<String, Value>,
}

impl Folders {
    fn of(sources: &[&Source]) -> Self {
        let mut folders = Self::default();
        for source in sources {
            let file = file_of(source);
            for inner in path::ancestors(&file).filter(|inner| !inner.is_empty()) {
                folders
                    .entries
                    .entry(path::parent(inner).to_owned())
                    .or_default()
                    .insert(inner.to_owned());
            }

            // kustomize needs no kind in its file, and one of that name may hold Flux's own object, which has a spec.
            if FILE_NAMES.contains(&path::file_name(&file))
                && let Ok(index) = yaml::parse(&source.text)
                && index["spec"].is_null()
            {
                folders
                    .indexes
                    .insert(path::parent(&file).to_owned(), index);
            }
        }
        folders
    }

    /// What a folder's kustomize file lists, or else all that is in it.
    fn taken_by(&self, folder: &str) -> Vec<String> {
        let Some(index) = self.indexes.get(folder) else {
            return self
                .entries
                .get(folder)
                .into_iter()
                .flatten()
                .cloned()
                .collect();
        };

        let listed = ["resources", "bases", "components"]
            .into_iter()
            .flat_map(|field| index[field].items());
        listed
            .filter_map(|entry| path::join(folder, entry.as_str()?))
            .collect()
    }

    /// `spec.path` starts at the repository's root, which may lie above or below the place where the files' names start.
    fn built_by(&self, kustomization: &Object) -> Option<String> {
        let file = file_of(kustomization.document.source);
        let wanted = path::join("", kustomization.spec()["path"].text())?;

        let below_a_root =
            path::ancestors(path::parent(&file)).map(|root| path::below(root, &wanted));
        let tails = wanted
            .match_indices('/')
            .map(|(at, _)| wanted[at + 1..].to_owned());
        below_a_root
            .chain(tails)
            .find(|folder| self.entries.contains_key(folder))
    }
}
