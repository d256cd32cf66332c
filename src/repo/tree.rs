//! A folder's files, held in memory. Programs run on a copy, so that nothing is written into the original.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::cache::digest;
use crate::syntax::kustomize::FILE_NAMES;
use crate::syntax::path;
use crate::syntax::stream::{InputError, Source};

/// Flux itself is built for artifacts that are a small part of this.
const MAX_BYTES: u64 = 512 << 20;

#[derive(Clone, Debug)]
pub(crate) struct File {
    pub bytes: Arc<[u8]>,
    digest: Arc<str>,
    /// Its path in the checkout, if it comes from there.
    pub home: Option<Arc<str>>,
}

impl File {
    pub(crate) fn new(bytes: &[u8], home: Option<&str>) -> Self {
        Self {
            bytes: bytes.into(),
            digest: digest(bytes).into(),
            home: home.map(Arc::from),
        }
    }

    pub(crate) fn source(&self, name: &str) -> Result<Source, InputError> {
        Source::new(name, self.bytes.to_vec())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    pub files: BTreeMap<String, File>,
    /// The paths that Flux does not see, each with the reason.
    pub left_out: BTreeMap<String, &'static str>,
}

impl Tree {
    /// Reads all below `folder` but the paths in `skipped`.
    pub(crate) fn read(
        folder: &Path,
        skipped: &HashSet<String>,
        is_checkout: bool,
    ) -> Result<Self> {
        let name_of = |path: &Path| {
            let parts = path
                .strip_prefix(folder)
                .unwrap_or(path)
                .iter()
                .map(|part| part.to_string_lossy());
            parts.collect::<Vec<_>>().join("/")
        };
        let is_wanted = |entry: &walkdir::DirEntry| {
            entry.file_name() != ".git" && !skipped.contains(&name_of(entry.path()))
        };
        let (mut tree, mut bytes) = (Self::default(), 0);
        for entry in walkdir::WalkDir::new(folder)
            .min_depth(1)
            .into_iter()
            .filter_entry(is_wanted)
        {
            let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
            let name = name_of(entry.path());
            if entry.path_is_symlink() {
                tree.left_out.insert(name, "is a symbolic link");
            } else if entry.file_type().is_file() {
                bytes += entry.metadata()?.len();
                if bytes > MAX_BYTES {
                    bail!(
                        "{}: with it, the files pass the limit of {} MiB",
                        entry.path().display(),
                        MAX_BYTES >> 20
                    );
                }
                let content = std::fs::read(entry.path());
                let content =
                    content.with_context(|| format!("cannot read {}", entry.path().display()))?;
                tree.files.insert(
                    name.clone(),
                    File::new(&content, is_checkout.then_some(&name)),
                );
            }
        }
        Ok(tree)
    }

    /// The files in `folder` and below it, by their paths from there.
    pub(crate) fn below<'t>(
        &'t self,
        folder: &str,
    ) -> impl Iterator<Item = (&'t str, &'t File)> + use<'t> {
        let prefix = if folder.is_empty() {
            String::new()
        } else {
            format!("{folder}/")
        };
        let later = self.files.range(prefix.clone()..);
        later.map_while(move |(name, file)| Some((name.strip_prefix(&prefix)?, file)))
    }

    pub(crate) fn subtree(&self, folder: &str) -> Self {
        let files = self
            .below(folder)
            .map(|(name, file)| (name.to_owned(), file.clone()));
        Self {
            files: files.collect(),
            left_out: BTreeMap::new(),
        }
    }

    pub(crate) fn graft(&mut self, folder: &str, other: &Self) {
        self.files.extend(
            other
                .files
                .iter()
                .map(|(name, file)| (path::below(folder, name), file.clone())),
        );
    }

    /// The path of the file that makes `folder` one of kustomize's.
    pub(crate) fn index_in(&self, folder: &str) -> Option<String> {
        FILE_NAMES
            .iter()
            .map(|name| path::below(folder, name))
            .find(|it| self.files.contains_key(it))
    }

    pub(crate) fn digest(&self) -> String {
        digest(
            self.files
                .iter()
                .flat_map(|(name, file)| [name, "\0", &file.digest])
                .collect::<String>()
                .as_bytes(),
        )
    }

    pub(crate) fn write_to(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        for (name, file) in &self.files {
            let target = folder.join(name);
            let written = std::fs::create_dir_all(folder.join(path::parent(name)));
            written
                .and_then(|()| std::fs::write(&target, &file.bytes))
                .with_context(|| format!("cannot copy {name}"))?;
        }
        Ok(())
    }

    /// The form in which the cache keeps it.
    pub(crate) fn packed(&self) -> Vec<u8> {
        let files = self
            .files
            .iter()
            .map(|(name, file)| (name.clone(), STANDARD.encode(&file.bytes).into()));
        serde_json::Value::Object(files.collect())
            .to_string()
            .into_bytes()
    }

    pub(crate) fn unpacked(bytes: &[u8]) -> Result<Self> {
        let files: BTreeMap<String, String> =
            serde_json::from_slice(bytes).context("the cache is damaged: delete it")?;
        let files = files
            .into_iter()
            .map(|(name, text)| Ok((name, File::new(&STANDARD.decode(text)?, None))));
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            left_out: BTreeMap::new(),
        })
    }
}
