//! Reading input and writing output, with nothing left half done.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::syntax::stream::{MAX_STREAM_BYTES, Source};

pub const STDIN: &str = "<stdin>";

/// A pipe holds 64 KiB by default, so a large release costs a hundred context switches each way.
#[cfg(target_os = "linux")]
fn widen_pipe(pipe: impl std::os::fd::AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
}

#[cfg(not(target_os = "linux"))]
fn widen_pipe<T>(_: T) {}

fn read_limited(reader: impl Read, name: &str, capacity: usize) -> Result<Source> {
    let mut bytes = Vec::with_capacity(capacity);
    reader.take(MAX_STREAM_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    Ok(Source::new(name, bytes)?)
}

pub fn read_stdin() -> Result<Source> {
    if io::stdin().is_terminal() {
        bail!("expected manifests on stdin, as in `helm template ... | webhook-gate ...`");
    }
    widen_pipe(io::stdin());
    // Untouched pages cost nothing, and a buffer that never grows is never copied.
    read_limited(io::stdin().lock(), STDIN, 32 << 20)
}

/// `-` is stdin.
pub fn read(path: &Path) -> Result<Source> {
    if path == Path::new("-") {
        return read_stdin();
    }
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    let size = file.metadata().map_or(0, |metadata| metadata.len().min(MAX_STREAM_BYTES as u64));
    read_limited(file, &name, size as usize + 1)
}

/// Files, and the manifests below folders. With no path, stdin.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Source>> {
    if paths.is_empty() {
        return Ok(vec![read_stdin()?]);
    }
    let mut sources = Vec::new();
    for path in paths {
        let files = if path.is_dir() { manifests_below(path)? } else { vec![path.clone()] };
        for file in files {
            sources.push(read(&file)?);
        }
    }
    Ok(sources)
}

pub fn manifests_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let path = entry.with_context(|| format!("cannot read {}", folder.display()))?.into_path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if path.is_file() && ["yaml", "yml", "json"].iter().any(|known| extension == *known) {
            files.push(path);
        }
    }
    if files.is_empty() {
        bail!("{} holds no .yaml, .yml or .json file", folder.display());
    }
    Ok(files)
}

pub fn print(pieces: &[&str]) -> Result<()> {
    widen_pipe(io::stdout());
    let mut stdout = io::stdout().lock();
    let written = pieces.iter().try_for_each(|piece| stdout.write_all(piece.as_bytes()));
    written.and_then(|()| stdout.flush()).context("cannot write to stdout")
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
pub fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "webhook-gate: {}", crate::syntax::text::printable(message));
}

pub fn tell_all(notes: &[String]) {
    notes.iter().for_each(|note| tell(&crate::syntax::text::one_line(note)));
}

/// Replaces each file whole. All are written out before the first is moved into place.
pub fn replace(files: &[(&Path, &str)]) -> Result<()> {
    let context = |path: &Path| format!("cannot write {}", path.display());
    let staged: Result<Vec<_>> =
        files.iter().map(|(path, text)| stage(path, text).with_context(|| context(path))).collect();
    for (file, path) in staged? {
        file.persist(&path).with_context(|| context(&path))?;
    }
    Ok(())
}

fn stage(path: &Path, text: &str) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    // A rename would replace a symbolic link, and would pass over a read-only file.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
        bail!("the file is read-only");
    }
    let create = |path: &Path| File::options().write(true).create_new(true).open(path);
    let mut file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok((file, path))
}
