//! Changes the user's files, so that none is ever half written and no edit of the user's is lost.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// A change to one file.
pub(crate) struct Edit<'a> {
    pub path: PathBuf,
    /// What the file held when it was read, or `None` if there was no file.
    pub before: Option<&'a [u8]>,
    /// What the file is to hold, or `None` to remove it.
    pub after: Option<&'a str>,
}

/// The bytes of a file, or `None` if there is no such file. Any other failure is an error.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Makes all the edits. If a file cannot be written, or has changed since it was read, it makes none.
pub(crate) fn apply(edits: &[Edit]) -> Result<()> {
    let mut staged = Vec::new();
    for edit in edits {
        if let Some(text) = edit.after {
            staged.push(Staged::new(&edit.path, text)?);
        }
    }

    // This comes after the slow part, which leaves an editor the least time to save in between.
    for edit in edits {
        if read_if_present(&edit.path)?.as_deref() != edit.before {
            bail!(
                "nothing was written, because {} has changed since it was read: run this again",
                edit.path.display()
            );
        }
    }

    for file in staged {
        file.move_into_place()?;
    }
    for removal in edits.iter().filter(|edit| edit.after.is_none()) {
        fs_err::remove_file(&removal.path)?;
    }
    Ok(())
}

/// Does the same, and first creates the folders that the new files need. A failure removes those again.
pub(crate) fn with_folders(edits: &[Edit]) -> Result<()> {
    let folders = edits.iter().flat_map(|edit| edit.path.ancestors().skip(1));
    let missing: BTreeSet<_> = folders
        .filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        .collect();

    let created = missing.iter().try_for_each(fs_err::create_dir);
    let result = created.map_err(Into::into).and_then(|()| apply(edits));
    if result.is_err() {
        for folder in missing.iter().rev() {
            let _ = fs_err::remove_dir(folder);
        }
    }
    result
}

/// Writes files whose new text does not depend on their old text.
pub(crate) fn replace(files: &[(&Path, &str)]) -> Result<()> {
    let staged = files.iter().map(|(path, text)| Staged::new(path, text));
    for file in staged.collect::<Result<Vec<_>>>()? {
        file.move_into_place()?;
    }
    Ok(())
}

/// New text, written out beside the file that it will replace.
struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    fn new(path: &Path, text: &str) -> Result<Self> {
        Self::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(path: &Path, text: &str) -> Result<Self> {
        // A rename would replace a symbolic link, and would pass over a read-only file.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let existing = target.symlink_metadata().ok();
        if let Some(metadata) = &existing {
            if !metadata.is_file() {
                bail!("it is neither a regular file nor a link to one");
            }
            if metadata.permissions().readonly() {
                bail!("the file is read-only");
            }
        }

        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let folder = target.parent().unwrap_or(&target);
        let mut file = tempfile::Builder::new().make_in(folder, create)?;
        if let Some(metadata) = existing {
            keep_identity(file.as_file(), &metadata)?;
            file.as_file().set_permissions(metadata.permissions())?;
        }

        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(Self { file, target })
    }

    fn move_into_place(self) -> Result<()> {
        tracing::debug!("writing {}", self.target.display());
        self.file
            .persist(&self.target)
            .with_context(|| format!("cannot write {}", self.target.display()))?;
        Ok(())
    }
}

/// Gives `staged` the owner of the file that it will replace.
#[cfg(unix)]
fn keep_identity(staged: &File, old: &Metadata) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    if old.nlink() > 1 {
        bail!(
            "the file has another name, a hard link, which would keep the old text: make one a symbolic link"
        );
    }

    let new = staged.metadata()?;
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        fchown(staged, Some(old.uid()), Some(old.gid()))
            .context("its owner and group cannot be kept")?;
    }
    Ok(())
}

#[cfg(not(unix))]
fn keep_identity(_: &File, _: &Metadata) -> Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_saved_created_or_removed_meanwhile_stops_every_edit() {
        let saved = (Some("theirs"), Some("old"), Some("new"));
        let created = (Some("theirs"), None, Some("new"));
        let removed = (None, Some("old"), Some("new"));
        let saved_before_its_removal = (Some("theirs"), Some("old"), None);

        for (on_disk, before, after) in [saved, created, removed, saved_before_its_removal] {
            let folder = tempfile::tempdir().unwrap();
            let (first, second) = (folder.path().join("a"), folder.path().join("b"));
            if let Some(text) = on_disk {
                fs_err::write(&second, text).unwrap();
            }
            let edits = [
                Edit {
                    path: first.clone(),
                    before: None,
                    after: Some("new"),
                },
                Edit {
                    path: second.clone(),
                    before: before.map(str::as_bytes),
                    after,
                },
            ];

            let error = apply(&edits).unwrap_err().to_string();

            assert!(error.contains("has changed since it was read"), "{error}");
            assert!(!first.exists());
            assert_eq!(fs_err::read_to_string(&second).ok().as_deref(), on_disk);
        }
    }
}
