//! Tells which Kustomization applies each file, from the files alone and without a build.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::Value;

use super::kustomization;
use crate::k8s::manifest::{Manifest, Object, View};
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

/// How a file is applied.
#[derive(Clone)]
pub(super) struct Applied {
    /// The place in the manifest of the Kustomization that applies it.
    pub by: usize,
    /// The namespace that kustomize gives its objects.
    pub namespace: Option<String>,
}

/// The path that this file has in what [`find`] returns.
pub(super) fn file_of(source: &Source) -> String {
    let name = source.name.replace('\\', "/");
    name.split('/')
        .filter(|part| !["", ".", ".."].contains(part))
        .collect::<Vec<_>>()
        .join("/")
}

/// Of two Kustomizations that take one file, the one with the longer path is the nearer, and counts.
pub(super) fn find(sources: &[&Source], files: &Manifest) -> HashMap<String, Applied> {
    let mut entries: HashMap<String, HashSet<String>> = HashMap::new();
    let mut indexes: HashMap<String, Value> = HashMap::new();
    for source in sources {
        let file = file_of(source);
        for inner in path::ancestors(&file).filter(|it| !it.is_empty()) {
            entries
                .entry(path::parent(inner).to_owned())
                .or_default()
                .insert(inner.to_owned());
        }
        // kustomize needs no apiVersion and no kind in its file. One of that name may also hold Flux's own objects.
        let index = FILE_NAMES
            .contains(&path::file_name(&file))
            .then(|| yaml::parse(&source.text).ok())
            .flatten();
        indexes.extend(
            index
                .filter(|it| it["spec"].is_null())
                .map(|it| (path::parent(&file).to_owned(), it)),
        );
    }
    let all = files
        .all()
        .iter()
        .enumerate()
        .filter(|(_, it)| it.is(kustomization::GROUP, kustomization::KIND));
    let mut starts: Vec<_> = all
        .filter_map(|(by, it)| Some((folder_of(it, &entries)?, by, it)))
        .collect();
    starts.sort_by_key(|(folder, ..)| std::cmp::Reverse(folder.len()));
    let mut applied = HashMap::new();
    for (folder, by, object) in starts {
        let mut queue = VecDeque::from([(folder, object.spec()["targetNamespace"].nonempty())]);
        while let Some((place, namespace)) = queue.pop_front() {
            if applied.contains_key(&place) {
                continue;
            }
            if let Some(index) = indexes.get(&place) {
                let listed = ["resources", "bases", "components"]
                    .into_iter()
                    .flat_map(|key| index[key].items());
                let namespace = namespace.or(index["namespace"].nonempty());
                queue.extend(
                    listed.filter_map(|it| Some((path::join(&place, it.as_str()?)?, namespace))),
                );
            } else {
                queue.extend(
                    entries
                        .get(&place)
                        .into_iter()
                        .flatten()
                        .map(|inner| (inner.clone(), namespace)),
                );
            }
            applied.insert(
                place,
                Applied {
                    by,
                    namespace: namespace.map(str::to_owned),
                },
            );
        }
    }
    applied
}

/// `spec.path` starts at the repository's root, which may lie above or below the place where the files' names start.
fn folder_of(object: &Object, entries: &HashMap<String, HashSet<String>>) -> Option<String> {
    let (file, wanted) = (
        file_of(object.document.source),
        path::join("", object.spec()["path"].text())?,
    );
    let below_a_root = path::ancestors(path::parent(&file)).map(|root| path::below(root, &wanted));
    let tails = wanted
        .match_indices('/')
        .map(|(at, _)| wanted[at + 1..].to_owned());
    below_a_root
        .chain(tails)
        .find(|folder| entries.contains_key(folder))
}
