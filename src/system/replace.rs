//! Replaces files whole, so that none is ever half written.

use std::fs::{File, Metadata};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Replaces each file whole. All are written out before the first is moved into place.
pub(crate) fn replace(files: &[(&Path, &str)]) -> Result<()> {
    let context = |path: &Path| format!("cannot write {}", path.display());
    let staged: Result<Vec<_>> = files
        .iter()
        .map(|(path, text)| stage(path, text).with_context(|| context(path)))
        .collect();
    for (file, path) in staged? {
        file.persist(&path).with_context(|| context(&path))?;
    }
    Ok(())
}

fn stage(path: &Path, text: &str) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    // A rename would replace a symbolic link, and would pass over a read-only file.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let existing = path.symlink_metadata().ok();
    if existing
        .as_ref()
        .is_some_and(|metadata| !metadata.is_file())
    {
        bail!("it is neither a regular file nor a link to one");
    }
    if existing
        .as_ref()
        .is_some_and(|metadata| metadata.permissions().readonly())
    {
        bail!("the file is read-only");
    }
    let create = |path: &Path| File::options().write(true).create_new(true).open(path);
    let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    if let Some(metadata) = existing {
        keep_identity(file.as_file(), &metadata)?;
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok((file, path))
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
