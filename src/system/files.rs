//! Reads files, folders and stdin, and writes to stdout and stderr.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};

use crate::syntax::stream::{MAX_STREAM_BYTES, Source};
use crate::syntax::text::{one_line, printable};

pub(crate) const STDIN: &str = "<stdin>";

/// The limit on input holds for all that one run reads.
static BYTES_READ: AtomicUsize = AtomicUsize::new(0);

pub(super) fn read_limited(reader: impl Read, name: &str, capacity: usize) -> Result<Source> {
    let left = MAX_STREAM_BYTES.saturating_sub(BYTES_READ.load(Ordering::Relaxed));
    let mut bytes = Vec::with_capacity(capacity.min(left + 1));
    reader
        .take(left as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;

    if BYTES_READ.fetch_add(bytes.len(), Ordering::Relaxed) + bytes.len() > MAX_STREAM_BYTES {
        bail!(
            "{name}: with it, the input is larger than the limit of {} MiB",
            MAX_STREAM_BYTES >> 20
        );
    }
    Ok(Source::new(name, bytes)?)
}

/// A pipe holds 64 KiB by default. With a large release, waiting on it takes a quarter of a render's time.
#[cfg(target_os = "linux")]
fn widen_pipe(pipe: impl std::os::fd::AsFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
}

#[cfg(not(target_os = "linux"))]
fn widen_pipe<T>(_: T) {}

pub(crate) fn read_stdin() -> Result<Source> {
    if io::stdin().is_terminal() {
        bail!("expected manifests on stdin, as in `helm template ... | webhook-gate ...`");
    }

    widen_pipe(io::stdin());
    // Untouched pages cost nothing, and a buffer that never grows is never copied.
    read_limited(io::stdin().lock(), STDIN, 32 << 20)
}

/// Reads a file, or stdin for `-`.
pub(crate) fn read(path: &Path) -> Result<Source> {
    if path == Path::new("-") {
        return read_stdin();
    }

    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    let size = file
        .metadata()
        .map_or(0, |metadata| metadata.len().min(MAX_STREAM_BYTES as u64));
    read_limited(file, &name, size as usize + 1)
}

/// Reads files, and the manifests below folders. With no path it reads stdin.
pub(crate) fn read_all(paths: &[PathBuf]) -> Result<Vec<Source>> {
    if paths.is_empty() {
        return Ok(vec![read_stdin()?]);
    }

    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    for path in paths {
        let files = if path.is_dir() {
            manifests_below(path)?
        } else {
            vec![path.clone()]
        };

        for file in files {
            // A link can lead to a file that has been read under its own name.
            let is_repeated = file.canonicalize().is_ok_and(|real| !seen.insert(real));
            if !is_repeated {
                sources.push(read(&file)?);
            }
        }
    }
    Ok(sources)
}

/// Follows links, as kustomize does, but not one that leads back to a folder above it.
pub(crate) fn manifests_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let is_manifest = |path: &Path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension == *known)
    };
    let is_dangling = |path: &Path| path.is_symlink() && !path.exists();

    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_visible)
    {
        match entry {
            Ok(entry) if entry.path().is_file() && is_manifest(entry.path()) => {
                files.push(entry.into_path())
            }
            Ok(_) => {}
            Err(error)
                if error.loop_ancestor().is_some() || error.path().is_some_and(is_dangling) => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read {}", folder.display()));
            }
        }
    }

    if files.is_empty() {
        bail!("{} holds no .yaml, .yml or .json file", folder.display());
    }
    Ok(files)
}

pub(crate) fn print(pieces: &[&str]) -> Result<()> {
    widen_pipe(io::stdout());
    let mut stdout = io::stdout().lock();
    let written = pieces
        .iter()
        .try_for_each(|piece| stdout.write_all(piece.as_bytes()));
    written
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
pub(crate) fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "webhook-gate: {}", printable(message));
}

pub(crate) fn tell_all(notes: &[String]) {
    for note in notes {
        tell(&one_line(note));
    }
}
