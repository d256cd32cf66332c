//! The programs that do the building, the rendering and the fetching.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use super::cache::Cache;
use super::git::{Git, PLAIN_PROTOCOLS};
use super::kustomize::Selection;
use super::memo::Memo;
use super::tree::Tree;
use crate::system::programs::Program;

/// We run one Go program on each core, and each lives for a moment, so collecting its garbage is wasted work.
const BRIEF_GO: &[(&str, &str)] = &[("GOGC", "800"), ("GOMEMLIMIT", "1GiB")];

/// How many characters of a program's error are shown.
const LONGEST_ERROR: usize = 700;

pub(crate) struct Tools {
    pub cache: Cache,
    kustomize: Program,
    /// The command of that program that builds.
    build_command: &'static str,
    helm: Result<Program>,
    pub git: Option<Git>,
    /// What this run has fetched, by its key in the cache.
    pub(super) downloads: Memo<String, Tree>,
}

impl Tools {
    /// A Git login that names no host will go only to the host that `checkout` was cloned from.
    pub(crate) fn find(
        checkout: &Path,
        cache_folder: Option<&Path>,
        is_offline: bool,
    ) -> Result<Self> {
        let (kustomize, build_command) = [("kustomize", "build"), ("kubectl", "kustomize")]
            .into_iter()
            .find_map(|(name, command)| Some((Program::find(name, BRIEF_GO)?, command)))
            .context(
                "neither kustomize nor kubectl is on the PATH. Install one: \
                 https://kubectl.docs.kubernetes.io/installation/kustomize/",
            )?;

        let cache = Cache::open(cache_folder, is_offline)?;

        // kustomize fetches a remote base with git.
        let git = Git::find(checkout, cache.work.path())?;
        let mut variables = git
            .as_ref()
            .map(|git| git.environment.clone())
            .unwrap_or_default();
        let protocols = if is_offline { "none" } else { PLAIN_PROTOCOLS };
        variables.push(("GIT_ALLOW_PROTOCOL", protocols.to_owned()));

        Ok(Self {
            kustomize: kustomize.with_variables(&variables),
            build_command,
            helm: Program::helm("helm", BRIEF_GO),
            git,
            cache,
            downloads: Memo::default(),
        })
    }

    pub(crate) fn helm(&self) -> Result<&Program> {
        self.helm.as_ref().map_err(|error| anyhow!("{error}"))
    }

    pub(super) fn git(&self) -> Result<&Git> {
        self.git
            .as_ref()
            .context("git is not on the PATH. Install it: https://git-scm.com/downloads")
    }

    /// The files of `tree` that kustomize reads when it builds `folder`, with `index` as the kustomize file there.
    pub(crate) fn select(
        &self,
        tree: &Tree,
        folder: &str,
        index: &serde_json::Value,
    ) -> Result<Selection> {
        Selection::new(tree, folder, index, &|selection| self.kustomize(selection))
    }

    /// Builds in a copy that holds the selected files and no other. Only built-in plugins run.
    pub(crate) fn kustomize(&self, selection: &Selection) -> Result<Vec<u8>> {
        let build = || {
            let scratch = self.cache.scratch()?;
            let copy = scratch.path().join("files");
            selection.files.write_to(&copy)?;

            let folder = copy.join(&selection.folder);
            let arguments: [&OsStr; 3] = [
                self.build_command.as_ref(),
                "--load-restrictor=LoadRestrictionsNone".as_ref(),
                folder.as_os_str(),
            ];
            self.kustomize
                .run(arguments)
                .map_err(|error| self.tidied(&error))
        };

        let key = json!([
            "build",
            self.kustomize.identity(),
            selection.folder,
            selection.files.digest()
        ]);
        match selection.remote {
            Some(reference) => self
                .cache
                .fetched(&key, reference, build)
                .context("it takes a remote base or file"),
            None => self.cache.computed(&key, build),
        }
    }

    /// A program's error, short and without the names of our copies.
    pub(crate) fn tidied(&self, error: &anyhow::Error) -> anyhow::Error {
        let text = format!("{error:#}").replace(" Error:", "");
        let work = format!("{}/", self.cache.work.path().display());

        let mut pieces = text.split(&work);
        let mut tidy = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let below_scratch = piece.split_once('/').map_or(piece, |(_, rest)| rest);
            tidy += below_scratch
                .strip_prefix("files/")
                .unwrap_or(below_scratch);
        }
        anyhow!(without_middle(&tidy))
    }
}

/// kustomize puts the cause last, and Helm puts it first.
fn without_middle(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= LONGEST_ERROR {
        return text.to_owned();
    }

    let head = String::from_iter(&characters[..LONGEST_ERROR / 2]);
    let tail = String::from_iter(&characters[characters.len() - LONGEST_ERROR / 2..]);
    format!("{head} ... {tail}")
}
