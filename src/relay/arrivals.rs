//! Lets releases that start at once on one machine, as helmfile's do, wait for each other's webhooks.
//!
//! The cluster cannot show a configuration or a CRD that another Helm is about to create. So each
//! run holds a locked file until it has written those, or knows that it has none. The system drops
//! the lock of a run that is killed.

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use super::context::{Context, POLL};

/// A run that began longer than this before ours was not started together with it.
const TOGETHER: Duration = Duration::from_secs(5);

/// A file of this age was left by a run that was killed.
const FORGOTTEN: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Arrivals {
    /// One folder for each cluster.
    folder: PathBuf,
    own: RefCell<Option<NamedTempFile>>,
    started: SystemTime,
}

impl Arrivals {
    /// Returns `None` where the user has no cache to write to. Such a run goes its way alone.
    pub(super) fn announce(server: &str) -> Option<Self> {
        let cluster = xxhash_rust::xxh3::xxh3_64(server.as_bytes());
        let folder = format!("webhook-gate-arrivals/{cluster:x}");
        Self::announce_in(dirs::cache_dir()?.join(folder))
    }

    fn announce_in(folder: PathBuf) -> Option<Self> {
        std::fs::create_dir_all(&folder).ok()?;
        for path in
            files_in(&folder).filter(|path| !began_after(path, SystemTime::now() - FORGOTTEN))
        {
            let _ = std::fs::remove_file(path);
        }

        let own = NamedTempFile::new_in(&folder).ok()?;
        own.as_file().lock().ok()?;

        Some(Self {
            folder,
            own: RefCell::new(Some(own)),
            started: SystemTime::now(),
        })
    }

    /// This run has no more configurations or CRDs to write.
    pub(super) fn end(&self) {
        self.own.take();
    }

    /// The runs that were started together with this one, and may still bring a webhook or a kind.
    fn others(&self) -> Vec<PathBuf> {
        let own = self.own.borrow();
        let is_other = |path: &PathBuf| own.as_ref().is_none_or(|own| own.path() != path);

        files_in(&self.folder)
            .filter(|path| is_other(path) && began_after(path, self.started - TOGETHER))
            .filter(|path| is_locked(path))
            .collect()
    }

    /// Waits for those runs while `is_needed` holds, for at most our timeout.
    pub(super) async fn await_others(&self, context: &Context, is_needed: impl AsyncFn() -> bool) {
        let deadline = Instant::now() + context.patience();
        let progress = context.progress("this release");

        let mut others = self.others();
        while !others.is_empty() && Instant::now() < deadline && is_needed().await {
            progress.show("waits for the CRDs and webhooks of a release that started with it");
            sleep(POLL).await;
            others.retain(|path| is_locked(path));
        }
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn began_after(path: &Path, time: SystemTime) -> bool {
    let began = path.metadata().and_then(|metadata| metadata.modified());
    began.is_ok_and(|began| began >= time)
}

fn is_locked(path: &Path) -> bool {
    let attempt = File::open(path).map(|file| file.try_lock_shared());
    matches!(attempt, Ok(Err(TryLockError::WouldBlock)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_live_run_that_has_not_arrived_is_awaited() {
        let folder = tempfile::tempdir().unwrap();
        let announce = || Arrivals::announce_in(folder.path().to_owned()).unwrap();
        std::fs::write(folder.path().join("of-a-killed-run"), "").unwrap();

        let (app, operator) = (announce(), announce());
        assert_eq!(app.others().len(), 1);

        operator.end();
        assert_eq!(app.others().len(), 0);
    }
}
