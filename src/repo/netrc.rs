//! Keeps the `default` login of a netrc file from hosts that only the checked repository names.
//!
//! Git always has curl read `~/.netrc`, and no setting turns that off. So where that file has a `default` entry, git gets
//! a home folder of links to the user's own, in which that entry is one for the host of the checkout's origin.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::bytes::{Captures, Regex};

/// curl reads the second name only on Windows.
const FILE_NAMES: [&str; 2] = [".netrc", "_netrc"];

/// One piece of a netrc file: a comment, a keyword with its value, or any other word.
const PIECE: &str =
    r#"(?im-u)^[ \t]*#.*|(?:machine|login|password|account)\s+(?:"(?:\\.|[^"\\])*"|\S+)|\S+"#;

/// The environment under which git finds no `default` entry. The copies go into the private folder `work`.
pub(super) fn environment(
    origin_host: Option<&str>,
    work: &Path,
) -> Result<Vec<(&'static str, String)>> {
    let host = origin_host.unwrap_or("no-origin.invalid");
    let mut variables = Vec::new();

    // Since curl 8.16, this variable names the file.
    if let Some(file) = std::env::var_os("NETRC")
        && let Some(text) = rebound_file(Path::new(&file), host)
    {
        let copy = work.join("netrc");
        fs_err::write(&copy, text)?;
        variables.push(("NETRC", copy.display().to_string()));
    }

    let home = std::env::var_os("HOME").map(PathBuf::from);
    if let Some(home) = home.or_else(dirs::home_dir)
        && let Some(copy) = rebound_home(&home, host, work)
            .context("cannot keep the default login of ~/.netrc from other hosts")?
    {
        variables.push(("HOME", copy.display().to_string()));
    }
    Ok(variables)
}

/// Returns `None` where the user's own home folder is safe.
fn rebound_home(home: &Path, host: &str, work: &Path) -> Result<Option<PathBuf>> {
    let files: Vec<_> = FILE_NAMES
        .iter()
        .filter_map(|name| Some((name, rebound_file(&home.join(name), host)?)))
        .collect();
    if files.is_empty() {
        return Ok(None);
    }

    let copy = work.join("home");
    fs_err::create_dir(&copy)?;
    for (name, text) in files {
        fs_err::write(copy.join(name), text)?;
    }

    // Git's configuration and its credential stores start at the home folder too.
    #[cfg(unix)]
    for entry in fs_err::read_dir(fs_err::canonicalize(home)?)? {
        let entry = entry?;
        let link = copy.join(entry.file_name());
        if !link.exists() {
            fs_err::os::unix::fs::symlink(entry.path(), link)?;
        }
    }
    Ok(Some(copy))
}

/// Returns `None` for a file that gives curl no `default` entry, which includes one that cannot be read.
fn rebound_file(file: &Path, host: &str) -> Option<Vec<u8>> {
    let text = std::fs::read(file).ok()?;
    Some(rebound(&text, host)).filter(|new| *new != text)
}

fn rebound(text: &[u8], host: &str) -> Vec<u8> {
    let pieces = Regex::new(PIECE).expect("the pattern is valid");
    let replaced = pieces.replace_all(text, |piece: &Captures| {
        match &piece[0].to_ascii_lowercase()[..] {
            b"default" | b"\"default\"" => format!("machine {host}").into_bytes(),
            _ => piece[0].to_vec(),
        }
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keyword_default_becomes_a_machine() {
        let named = "# the default\nmachine b.test login me password \"a default\"\nmachine c.test password default\n";
        let text = format!("{named}DEFAULT\r\n  login ci password x\n");

        assert_eq!(rebound(named.as_bytes(), "a.test"), named.as_bytes());
        assert_eq!(
            String::from_utf8(rebound(text.as_bytes(), "a.test")).unwrap(),
            format!("{named}machine a.test\r\n  login ci password x\n")
        );
    }
}
