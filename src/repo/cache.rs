//! Keeps charts, builds and renders between runs. A render can hold Secrets, so the folder is private.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use tempfile::TempDir;

const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(crate) fn digest(bytes: &[u8]) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    hash.as_ref()[..20]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(crate) struct Cache {
    /// Everything in this folder is ours, even where the user named one that holds more.
    pub folder: PathBuf,
    /// This run's copies, which go when it ends.
    pub work: TempDir,
    pub is_offline: bool,
}

impl Cache {
    pub(crate) fn open(given: Option<&Path>, is_offline: bool) -> Result<Self> {
        let default = || Some(dirs::cache_dir()?.join("webhook-gate"));
        let base = given
            .map(Path::to_owned)
            .or_else(default)
            .context("there is no cache folder: pass --cache-dir")?;
        let folder = base.join("fleet-v1");
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let opened = builder.recursive(true).create(&folder).and_then(|()| {
            // A folder that a CI job has restored may be open to others, and only its owner can close it.
            #[cfg(unix)]
            std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
            let folder = folder.canonicalize()?;
            Ok(Self {
                work: TempDir::with_prefix_in("run-", &folder)?,
                folder,
                is_offline,
            })
        });
        opened.with_context(|| {
            format!(
                "cannot use {} as the cache: pass --cache-dir",
                folder.display()
            )
        })
    }

    pub(crate) fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.work.path())?)
    }

    /// The stored result for `key`, or else that of `make`. A failure is not stored.
    pub(crate) fn computed(
        &self,
        key: &Value,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        self.stored(key)
            .map_or_else(|| self.store(key, make()?), Ok)
    }

    /// The same for what needs the network. What `can_move`, as a version range does, is fetched in each run.
    pub(crate) fn fetched(
        &self,
        key: &Value,
        can_move: bool,
        fetch: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        match (self.is_offline || !can_move)
            .then(|| self.stored(key))
            .flatten()
        {
            Some(bytes) => Ok(bytes),
            None if self.is_offline => bail!("it is not in the cache, and --offline is set"),
            None => self.store(key, fetch()?),
        }
    }

    fn path(&self, key: &Value) -> PathBuf {
        self.folder.join(digest(key.to_string().as_bytes()))
    }

    fn stored(&self, key: &Value) -> Option<Vec<u8>> {
        let path = self.path(key);
        let _ = std::fs::File::open(&path)
            .ok()?
            .set_modified(SystemTime::now());
        std::fs::read(path).ok()
    }

    fn store(&self, key: &Value, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let mut file = tempfile::NamedTempFile::new_in(self.work.path())?;
        file.write_all(&bytes)
            .context("cannot write to the cache")?;
        file.persist(self.path(key))?;
        Ok(bytes)
    }
}

impl Drop for Cache {
    /// Each commit makes new builds, so what has not been used for long is removed.
    fn drop(&mut self) {
        for entry in std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
        {
            let age = entry
                .metadata()
                .and_then(|it| it.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > KEPT_UNUSED) {
                let _ = std::fs::remove_file(entry.path())
                    .or_else(|_| std::fs::remove_dir_all(entry.path()));
            }
        }
    }
}

/// A value, or the words of the failure to make it, that threads share.
pub(crate) type Shared<V> = OnceLock<Result<Arc<V>, String>>;

pub(crate) fn share<V>(cell: &Shared<V>, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
    let result = cell.get_or_init(|| make().map(Arc::new).map_err(|error| format!("{error:#}")));
    result.clone().map_err(|message| anyhow!(message))
}

/// Makes each value once in a run, however many threads ask for it.
pub(crate) struct Memo<K, V>(Mutex<HashMap<K, Arc<Shared<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V> Memo<K, V> {
    pub(crate) fn get(&self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let cell = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_default()
            .clone();
        share(&cell, make)
    }
}
