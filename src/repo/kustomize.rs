//! Finds every file that a kustomize build will read, before kustomize runs.
//!
//! kustomize can be told to load files from one folder or from anywhere, but not from one repository. So a path that
//! leads out is refused here. The same search shows whether a build needs the network, and lets a cached build outlive
//! an edit to a file that it does not read.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::cache::Reference;
use super::tree::{File, Tree};
use crate::k8s::manifest::{Manifest, Reading};
use crate::syntax::json::View;
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::stream::Source;
use crate::syntax::{path, yaml};

/// The fields that name a file or another kustomization.
pub(crate) const RESOURCE_FIELDS: [&str; 3] = ["resources", "bases", "components"];

/// The fields that name the configurations of plugins, or hold them.
const PLUGIN_FIELDS: [&str; 3] = ["generators", "transformers", "validators"];

/// The fields that name a plain file, in a kustomization or in a built-in plugin's configuration.
const FILE_FIELDS: [&str; 7] = [
    "path",
    "paths",
    "envs",
    "env",
    "crds",
    "configurations",
    "targetFilePath",
];

/// The fields whose entries have such fields themselves.
const NESTING_FIELDS: [&str; 6] = [
    "patches",
    "patchesJson6902",
    "replacements",
    "openapi",
    "configMapGenerator",
    "secretGenerator",
];

const MAX_DEPTH: usize = 64;

/// What one build reads.
pub(crate) struct Selection {
    pub folder: String,
    pub files: Tree,
    /// This is `None` if the build needs no network.
    pub remote: Option<Reference>,
}

type Build<'a> = &'a dyn Fn(&Selection) -> Result<Vec<u8>>;

impl Selection {
    /// `build` is called only for a folder in which kustomize itself rewrites the configurations of plugins.
    pub(super) fn new(tree: &Tree, folder: &str, index: &Value, build: Build) -> Result<Self> {
        let mut search = Search::new(tree, folder, build, 0);
        search.seen.insert(folder.to_owned());
        search.kustomization(folder, index)?;

        let mut selection = search.found;
        let written = File::new(yaml::to_string(index).as_bytes(), None);
        selection
            .files
            .files
            .insert(path::below(folder, FILE_NAMES[0]), written);
        Ok(selection)
    }
}

struct Search<'a> {
    tree: &'a Tree,
    build: Build<'a>,
    found: Selection,
    seen: HashSet<String>,
    depth: usize,
    /// Whether a kustomization did more than list resources.
    transforms: bool,
}

impl<'a> Search<'a> {
    fn new(tree: &'a Tree, folder: &str, build: Build<'a>, depth: usize) -> Self {
        Self {
            tree,
            build,
            found: Selection {
                folder: folder.to_owned(),
                files: Tree::default(),
                remote: None,
            },
            seen: HashSet::new(),
            depth,
            transforms: false,
        }
    }

    fn kustomization(&mut self, folder: &str, index: &Value) -> Result<()> {
        let is_plain =
            |key: &String| ["apiVersion", "kind", "metadata", "resources"].contains(&key.as_str());
        self.transforms |= index
            .as_object()
            .is_some_and(|fields| !fields.keys().all(is_plain));

        for reference in texts(index, &RESOURCE_FIELDS) {
            self.file_or_folder(folder, reference)?;
        }
        for entry in texts(index, &PLUGIN_FIELDS) {
            self.plugins(folder, entry)?;
        }
        self.plain_files(folder, index)
    }

    fn plain_files(&mut self, folder: &str, holder: &Value) -> Result<()> {
        for reference in
            texts(holder, &FILE_FIELDS).chain(texts(holder, &["patchesStrategicMerge"]))
        {
            if !is_inline(reference) {
                self.file_or_folder(folder, reference)?;
            }
        }
        for source in texts(holder, &["files"]) {
            let reference = source.split_once('=').map_or(source, |(_key, file)| file);
            self.file_or_folder(folder, reference)?;
        }
        for nested in values(holder, &NESTING_FIELDS) {
            self.plain_files(folder, nested)?;
        }
        Ok(())
    }

    fn file_or_folder(&mut self, folder: &str, reference: &str) -> Result<()> {
        if is_remote(reference) {
            self.found.remote = self.found.remote.max(Some(kind_of_remote(reference)));
            return Ok(());
        }

        let place = resolve(folder, reference)?;
        if self.take(&place).is_some() || !self.seen.insert(place.clone()) {
            return Ok(());
        }

        if self.tree.index_in(&place).is_none() {
            bail!(
                "it loads {place}, which is neither a file nor a folder with a {}",
                FILE_NAMES[0]
            );
        }
        if self.depth == MAX_DEPTH {
            bail!(
                "its kustomizations are nested more than {MAX_DEPTH} deep, or include each other"
            );
        }

        self.depth += 1;
        for name in FILE_NAMES.map(|name| path::below(&place, name)) {
            if let Some(file) = self.take(&name) {
                let index = yaml::parse(&file.source(&name)?.text).with_context(|| name.clone())?;
                self.kustomization(&place, &index)?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn take(&mut self, name: &str) -> Option<&'a File> {
        let file = self.tree.files.get(name)?;
        self.found.files.files.insert(name.to_owned(), file.clone());
        Some(file)
    }

    /// A plugin reads its files from the folder of the kustomization that lists it, wherever its configuration is.
    fn plugins(&mut self, folder: &str, entry: &str) -> Result<()> {
        let configurations = if is_inline(entry) {
            vec![Source::new(folder, entry.into())?]
        } else {
            self.stored_plugins(folder, entry)?
        };

        for configuration in Manifest::load(&configurations, Reading::Objects, None)?.all() {
            self.plain_files(folder, &configuration.value)?;
        }
        Ok(())
    }

    fn stored_plugins(&mut self, folder: &str, entry: &str) -> Result<Vec<Source>> {
        let mut inner = Search::new(
            self.tree,
            &resolve(folder, entry).unwrap_or_default(),
            self.build,
            self.depth,
        );
        inner.file_or_folder(folder, entry)?;
        if inner.found.remote.is_some() {
            bail!(
                "the plugins in {entry} are remote, so nothing shows which files they would read"
            );
        }

        let files = &inner.found.files.files;
        self.found.files.files.extend(files.clone());
        if inner.transforms {
            return Ok(vec![Source::new(entry, (self.build)(&inner.found)?)?]);
        }

        let is_index = |name: &str| {
            FILE_NAMES.contains(&path::file_name(name)) && inner.seen.contains(path::parent(name))
        };
        let configurations = files.iter().filter(|(name, _)| !is_index(name));
        configurations
            .map(|(name, file)| Ok(file.source(name)?))
            .collect()
    }
}

/// The values of these fields, or their items. Go matches the name of a field in any case.
fn values<'v>(holder: &'v Value, fields: &'v [&str]) -> impl Iterator<Item = &'v Value> {
    let folded = |name: &str| name.to_lowercase().to_uppercase();
    let entries = holder.as_object().into_iter().flatten();
    entries
        .filter(move |(key, _)| fields.iter().any(|field| folded(field) == folded(key)))
        .flat_map(|(_, value)| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
        })
}

fn texts<'v>(holder: &'v Value, fields: &'v [&str]) -> impl Iterator<Item = &'v str> {
    values(holder, fields).filter_map(View::nonempty)
}

/// Some fields take an object's text in place of a file's name. A path that only looks like one does not count.
fn is_inline(entry: &str) -> bool {
    let source = Source {
        name: String::new(),
        text: entry.to_owned(),
    };
    entry.contains("kind")
        && Manifest::load([&source], Reading::Objects, None).is_ok_and(|manifest| {
            manifest
                .all()
                .iter()
                .any(|object| !object.kind().is_empty())
        })
}

fn is_remote(reference: &str) -> bool {
    let first_part = reference
        .split('/')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let is_host =
        first_part == "github.com" || first_part.len() > "C:".len() && first_part.contains(':');
    is_host && !reference.split('/').any(|part| part == "..")
}

fn kind_of_remote(url: &str) -> Reference {
    let is_commit =
        |word: &str| word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut revisions = url
        .split(['?', '&'])
        .filter_map(|parameter| parameter.strip_prefix("ref="));
    if revisions.any(is_commit) {
        Reference::Pinned
    } else {
        Reference::Moving
    }
}

fn resolve(folder: &str, reference: &str) -> Result<String> {
    let slashed = reference.replace('\\', "/");
    let is_absolute = slashed.starts_with('/') || slashed.get(1..3) == Some(":/");
    match path::join(folder, &slashed) {
        Some(place) if !is_absolute => Ok(place),
        _ => bail!("it loads {reference}, which is outside its source"),
    }
}

/// A kustomization of one stream of objects. `fields` are those beside `resources`.
pub(crate) fn of_stream(text: &str, mut fields: Value) -> (Tree, Value) {
    const NAME: &str = "render.yaml";

    let mut tree = Tree::default();
    tree.files
        .insert(NAME.to_owned(), File::new(text.as_bytes(), None));
    fields["resources"] = json!([NAME]);
    (tree, fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUILT_PLUGIN: &str = "{apiVersion: builtin, kind: SecretGenerator, files: [/outside]}";

    fn select(index: &str, files: &[(&str, &str)]) -> Result<Selection> {
        let mut tree = Tree::default();
        for (name, text) in files {
            tree.files
                .insert((*name).to_owned(), File::new(text.as_bytes(), None));
        }
        Selection::new(&tree, "app", &yaml::parse(index).unwrap(), &|_| {
            Ok(BUILT_PLUGIN.into())
        })
    }

    #[test]
    fn a_build_gets_the_files_that_it_names_and_no_other() {
        let files = [
            (
                "base/kustomization.yaml",
                "configMapGenerator: [{files: [key=../note.txt]}]",
            ),
            ("note.txt", ""),
            (
                "app/plugin.yaml",
                "{apiVersion: builtin, kind: PatchTransformer, path: patch.yaml}",
            ),
            ("app/patch.yaml", ""),
            ("app/unused.yaml", ""),
        ];

        let selection = select(
            "{resources: [../base], transformers: [plugin.yaml]}",
            &files,
        )
        .unwrap();

        assert_eq!(
            Vec::from_iter(selection.files.files.keys()),
            [
                "app/kustomization.yaml",
                "app/patch.yaml",
                "app/plugin.yaml",
                "base/kustomization.yaml",
                "note.txt"
            ]
        );
        assert_eq!(selection.remote, None);
    }

    #[test]
    fn no_field_reads_outside_the_source() {
        let files = [
            (
                "app/plugin.yaml",
                "{apiVersion: builtin, kind: PatchTransformer, path: /outside}",
            ),
            ("app/base/kustomization.yaml", "crds: [../../../outside]"),
            ("app/patched/kustomization.yaml", "namePrefix: a-"),
        ];
        for index in [
            "resources: [/outside]",
            "Resources: [../../outside]",
            "resources: [base]",
            "configMapGenerator: [{files: [key=/outside]}]",
            "secretGenerator: [{envs: [/outside]}]",
            "patches: [{path: /outside}]",
            "patchesStrategicMerge: [/outside]",
            "replacements: [{path: /outside}]",
            "openapi: {path: /outside}",
            "transformers: [plugin.yaml]",
            "generators: ['{apiVersion: builtin, kind: SecretGenerator, env: /outside}']",
            "generators: [patched]",
        ] {
            let error = select(index, &files).err().map(|error| error.to_string());
            assert!(
                error.is_some_and(|text| text.contains("outside its source")),
                "{index}"
            );
        }
    }

    #[test]
    fn only_a_commit_pins_what_is_remote() {
        let commit = format!("https://git.test/a/b//base?ref={}", "0a".repeat(20));
        for (references, expected) in [
            (commit.clone(), Reference::Pinned),
            (
                format!("{commit}', 'https://files.test/all.yaml"),
                Reference::Moving,
            ),
            (
                "git@git.test:a/b//base?ref=main".to_owned(),
                Reference::Moving,
            ),
        ] {
            let selection = select(&format!("resources: ['{references}']"), &[]).unwrap();
            assert_eq!(selection.remote, Some(expected), "{references}");
        }
    }
}
