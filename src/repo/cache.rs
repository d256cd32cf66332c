//! Keeps charts, builds and renders between runs. A render can hold Secrets, so the folder is private.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempDir;

use super::memo::Memo;

const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub(crate) const NOT_IN_CACHE: &str = "it is not in the cache, and --offline is set";

const DIGEST_LENGTH: usize = 40;

pub(crate) fn digest(bytes: &[u8]) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    hash.as_ref()[..DIGEST_LENGTH / 2]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Whether a reference to something remote can come to mean other content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reference {
    /// A commit, a digest or an exact version. It is fetched once.
    Pinned,
    /// A branch, a range or a plain URL. It is fetched in each run.
    Moving,
}

pub(crate) struct Cache {
    /// Everything in this folder is ours, even where the user named one that holds more.
    pub folder: PathBuf,
    /// This run's copies, which go when it ends.
    pub work: TempDir,
    is_offline: bool,
    /// The entries that this run has brought up to date.
    refreshed: Memo<PathBuf, ()>,
}

impl Cache {
    pub(crate) fn open(given: Option<&Path>, is_offline: bool) -> Result<Self> {
        let base = match given {
            Some(folder) => folder.to_owned(),
            None => dirs::cache_dir()
                .context("there is no cache folder: pass --cache-dir")?
                .join("webhook-gate"),
        };

        let wanted = base.join("fleet-v1");
        let unusable = || {
            format!(
                "cannot use {} as the cache: pass --cache-dir",
                wanted.display()
            )
        };
        let folder = private_folder(&wanted).with_context(unusable)?;
        Ok(Self {
            work: TempDir::with_prefix_in("run-", &folder).with_context(unusable)?,
            folder,
            is_offline,
            refreshed: Memo::default(),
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
        let path = self.path(key);
        if let Some(bytes) = read_entry(&path) {
            return Ok(bytes);
        }

        let bytes = make()?;
        self.write_entry(&path, &bytes)?;
        Ok(bytes)
    }

    /// The same for what needs the network.
    pub(crate) fn fetched(
        &self,
        key: &Value,
        reference: Reference,
        fetch: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        if self.is_offline {
            return self.computed(key, || bail!(NOT_IN_CACHE));
        }
        if reference == Reference::Pinned {
            return self.computed(key, fetch);
        }

        let path = self.path(key);
        self.refreshed
            .get(&path, || self.write_entry(&path, &fetch()?))?;
        read_entry(&path).context("cannot read the cache")
    }

    fn path(&self, key: &Value) -> PathBuf {
        self.folder.join(digest(key.to_string().as_bytes()))
    }

    /// An entry is its content, and then the digest of that content.
    fn write_entry(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.work.path())?;
        file.write_all(bytes)
            .and_then(|()| file.write_all(digest(bytes).as_bytes()))
            .context("cannot write to the cache")?;
        file.persist(path)?;
        Ok(())
    }
}

/// A power cut or a half-restored CI cache can damage an entry. That one counts as absent, since an empty render
/// would pass for a chart without a webhook.
fn read_entry(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = std::fs::read(path).ok()?;
    let stored_digest = bytes.split_off(bytes.len().saturating_sub(DIGEST_LENGTH));
    if stored_digest != digest(&bytes).as_bytes() {
        tracing::debug!("the cache's entry {} is damaged", path.display());
        return None;
    }

    // The time of the last use only decides when the entry is removed.
    let _ = std::fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(bytes)
}

fn private_folder(folder: &Path) -> io::Result<PathBuf> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;

    // A folder that a CI job has restored may be open to others.
    #[cfg(unix)]
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    folder.canonicalize()
}

impl Drop for Cache {
    /// Each commit makes new builds, so what has not been used for long is removed.
    fn drop(&mut self) {
        let Ok(entries) = std::fs::read_dir(&self.folder) else {
            return;
        };
        for entry in entries.flatten() {
            let last_use = entry.metadata().and_then(|metadata| metadata.modified());
            if last_use.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_UNUSED)) {
                let path = entry.path();
                let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_damaged_entry_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(folder.path()), false).unwrap();
        let key = json!("render");
        let get = |text: &str| cache.computed(&key, || Ok(text.into())).unwrap();
        assert_eq!([get("first"), get("other")], [b"first"; 2]);

        let whole = std::fs::read(cache.path(&key)).unwrap();
        for damaged in [&[][..], &whole[..3], &whole[1..], &vec![0; whole.len()]] {
            std::fs::write(cache.path(&key), damaged).unwrap();
            assert_eq!(get("again"), b"again");
        }
    }

    #[test]
    fn what_can_move_is_fetched_once_in_each_run_and_never_offline() {
        let folder = tempfile::tempdir().unwrap();
        let run = |is_offline, reference, answers: [&str; 2]| {
            let cache = Cache::open(Some(folder.path()), is_offline).unwrap();
            answers.map(|text| {
                cache
                    .fetched(&json!("base"), reference, || Ok(text.into()))
                    .ok()
            })
        };
        let twice = |text: &str| [Some(text.into()), Some(text.into())];

        assert_eq!(run(true, Reference::Moving, ["a", "b"]), [None, None]);
        assert_eq!(run(false, Reference::Moving, ["a", "b"]), twice("a"));
        assert_eq!(run(false, Reference::Moving, ["c", "d"]), twice("c"));
        assert_eq!(run(false, Reference::Pinned, ["e", "f"]), twice("c"));
        assert_eq!(run(true, Reference::Moving, ["e", "f"]), twice("c"));
    }
}
