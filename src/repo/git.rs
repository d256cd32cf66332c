//! What git is asked: about the checkout, and for the files of other repositories.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::tree::Tree;
use super::{logins, netrc, versions};
use crate::system::programs::Program;

/// A URL comes from the repository, and must not name one of git's helper programs.
pub(super) const PLAIN_PROTOCOLS: &str = "https:http:ssh:file";

/// Which commit of a repository is meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub(crate) enum Revision {
    Commit(String),
    /// A whole name, such as `refs/heads/main`.
    Named(String),
    /// The newest tag in this range of versions.
    Range(String),
}

pub(crate) struct Git {
    program: Program,
    /// The environment that keeps each login to its own host.
    pub(super) environment: Vec<(&'static str, String)>,
}

impl Git {
    /// Returns `None` if git is not on the PATH. `work` is a private folder that lasts as long as the result.
    pub(super) fn find(checkout: &Path, work: &Path) -> Result<Option<Self>> {
        let Some(program) = Program::find("git", &[("GIT_ALLOW_PROTOCOL", PLAIN_PROTOCOLS)]) else {
            return Ok(None);
        };

        // Without a work tree, the files of a pull request could pose as a bare repository with its own origin.
        let mut arguments = if is_in_work_tree(checkout) {
            vec!["-C".to_owned(), checkout.display().to_string()]
        } else {
            vec![format!("--git-dir={}", checkout.join(".git").display())]
        };
        arguments.extend(["config", "--list", "--show-scope", "-z"].map(str::to_owned));
        let listing = program.run(arguments)?;

        let listing = String::from_utf8_lossy(&listing);
        let settings = logins::parse(&listing);
        let mut environment = logins::environment(&settings, |name| std::env::var(name).ok());
        let origin_host = logins::origin_host(&settings);
        environment.extend(netrc::environment(origin_host.as_deref(), work)?);

        Ok(Some(Self {
            program: program.with_variables(&environment),
            environment,
        }))
    }

    /// The files and folders below `root` that Git ignores, and so never sends anywhere.
    pub(crate) fn ignored_below(&self, root: &Path) -> Result<HashSet<String>> {
        if !is_in_work_tree(root) {
            return Ok(HashSet::new());
        }

        let listing = self.program.run([
            "-C",
            &root.to_string_lossy(),
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ]);
        let listing = listing.context("cannot ask Git which files it ignores")?;
        Ok(String::from_utf8_lossy(&listing)
            .split('\0')
            .map(|name| name.trim_end_matches('/').to_owned())
            .collect())
    }

    /// Those of `names` that Git would ignore if it were created below `root`.
    pub(crate) fn would_ignore(&self, root: &Path, names: &[&str]) -> Result<BTreeSet<String>> {
        const NONE_IS_IGNORED: i32 = 1;

        if names.is_empty() || !is_in_work_tree(root) {
            return Ok(BTreeSet::new());
        }

        let arguments = [
            "-C",
            &root.to_string_lossy(),
            "check-ignore",
            "--stdin",
            "-z",
        ];
        let output = self.program.output(Some(&names.join("\0")), arguments)?;
        if output.status.code() == Some(NONE_IS_IGNORED) {
            return Ok(BTreeSet::new());
        }

        let listing = self.program.stdout_of(output)?;
        Ok(String::from_utf8_lossy(&listing)
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }

    /// Fetches one commit into the empty folder `scratch`, and returns its files.
    pub(super) fn fetch(&self, url: &str, revision: &Revision, scratch: &Path) -> Result<Tree> {
        let wanted = match revision {
            Revision::Commit(name) | Revision::Named(name) => name.clone(),
            Revision::Range(range) => self.newest_tag(url, range)?,
        };

        // In a Git hook, the environment names the user's own repository. These flags win over it.
        let git_dir = format!("--git-dir={}/.git", scratch.display());
        let work_tree = format!("--work-tree={}", scratch.display());
        let run = |words: &[&str]| {
            self.program
                .run([&[&*git_dir, &*work_tree], words].concat())
        };
        run(&["init", "--quiet"])?;
        run(&["fetch", "--quiet", "--depth=1", "--", url, &wanted])?;
        run(&[
            "-c",
            "core.autocrlf=false",
            "checkout",
            "--quiet",
            "FETCH_HEAD",
        ])?;

        Tree::read(scratch)
    }

    fn newest_tag(&self, url: &str, range: &str) -> Result<String> {
        let listing =
            String::from_utf8(
                self.program
                    .run(["ls-remote", "--tags", "--refs", "--", url])?,
            )?;
        let tags = listing
            .lines()
            .filter_map(|line| line.split_once("refs/tags/"))
            .map(|(_, tag)| tag);

        let newest = versions::newest(tags, range)
            .with_context(|| format!("no tag is in the range {range}"))?;
        Ok(format!("refs/tags/{newest}"))
    }
}

fn is_in_work_tree(folder: &Path) -> bool {
    folder
        .canonicalize()
        .is_ok_and(|real| real.ancestors().any(|above| above.join(".git").exists()))
}
