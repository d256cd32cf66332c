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

    pub(crate) fn contains(&self, word: &str) -> bool {
        memchr::memmem::find(&self.bytes, word.as_bytes()).is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    pub files: BTreeMap<String, File>,
    /// The paths that exist but do not count, each with the reason.
    pub left_out: BTreeMap<String, &'static str>,
}

impl Tree {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        Self::read_except(folder, &HashSet::new())
    }

    /// Reads the user's own repository, whose files remember their paths wherever they are copied to.
    pub(crate) fn read_checkout(folder: &Path, skipped: &HashSet<String>) -> Result<Self> {
        let mut tree = Self::read_except(folder, skipped)?;
        for (name, file) in &mut tree.files {
            file.home = Some(name.as_str().into());
        }
        Ok(tree)
    }

    fn read_except(folder: &Path, skipped: &HashSet<String>) -> Result<Self> {
        let name_of = |path: &Path| {
            let parts = path.strip_prefix(folder).unwrap_or(path).iter();
            Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/")
        };
        let is_wanted = |entry: &walkdir::DirEntry| {
            entry.file_name() != ".git" && !skipped.contains(&name_of(entry.path()))
        };

        let mut tree = Self::default();
        let mut total_bytes = 0;
        for entry in walkdir::WalkDir::new(folder)
            .min_depth(1)
            .into_iter()
            .filter_entry(is_wanted)
        {
            let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
            let path = entry.path();
            if entry.path_is_symlink() {
                tree.left_out.insert(name_of(path), "is a symbolic link");
            }
            if !entry.file_type().is_file() {
                continue;
            }

            total_bytes += entry.metadata()?.len();
            if total_bytes > MAX_BYTES {
                bail!(
                    "{}: with it, the files pass the limit of {} MiB",
                    path.display(),
                    MAX_BYTES >> 20
                );
            }

            let file = File::new(&fs_err::read(path)?, None);
            if tree.files.insert(name_of(path), file).is_some() {
                bail!(
                    "two files are named like {}, and not in UTF-8: rename them",
                    path.display()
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

    pub(crate) fn has_folder(&self, folder: &str) -> bool {
        self.below(folder).next().is_some()
    }

    pub(crate) fn subtree(&self, folder: &str) -> Self {
        let files = self
            .below(folder)
            .map(|(name, file)| (name.to_owned(), file.clone()));
        Self {
            files: files.collect(),
            ..Self::default()
        }
    }

    /// Copies the files of `other` into `folder`.
    pub(crate) fn graft(&mut self, folder: &str, other: &Self) {
        for (name, file) in &other.files {
            self.files.insert(path::below(folder, name), file.clone());
        }
    }

    /// The path of the file that makes `folder` one of kustomize's.
    pub(crate) fn index_in(&self, folder: &str) -> Option<String> {
        FILE_NAMES
            .iter()
            .map(|name| path::below(folder, name))
            .find(|candidate| self.files.contains_key(candidate))
    }

    pub(crate) fn digest(&self) -> String {
        let listing: String = self
            .files
            .iter()
            .flat_map(|(name, file)| [name, "\0", &file.digest])
            .collect();
        digest(listing.as_bytes())
    }

    pub(crate) fn write_to(&self, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        for (name, file) in &self.files {
            fs_err::create_dir_all(folder.join(path::parent(name)))?;
            fs_err::write(folder.join(name), &file.bytes)?;
        }
        Ok(())
    }

    /// The form in which the cache keeps it.
    pub(super) fn packed(&self) -> Vec<u8> {
        let files = self
            .files
            .iter()
            .map(|(name, file)| (name, STANDARD.encode(&file.bytes)));
        serde_json::Value::from_iter(files).to_string().into_bytes()
    }

    pub(super) fn unpacked(bytes: &[u8]) -> Result<Self> {
        let encoded: BTreeMap<String, String> = serde_json::from_slice(bytes)?;

        let mut tree = Self::default();
        for (name, text) in encoded {
            tree.files
                .insert(name, File::new(&STANDARD.decode(text)?, None));
        }
        Ok(tree)
    }
}
