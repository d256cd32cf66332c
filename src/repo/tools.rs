//! The programs that do the building, the rendering and the fetching.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::cache::{Cache, Memo};
use super::tree::Tree;
use crate::system::programs::Program;

/// We run one of these on each core, and each lives for a moment, so collecting its garbage is wasted work.
const BRIEF_GO: &[(&str, &str)] = &[
    ("GOGC", "800"),
    ("GOMEMLIMIT", "1GiB"),
    ("GIT_TERMINAL_PROMPT", "0"),
];
/// kustomize fetches a remote base with git.
const OFFLINE_GO: &[(&str, &str)] = &[
    ("GOGC", "800"),
    ("GOMEMLIMIT", "1GiB"),
    ("GIT_ALLOW_PROTOCOL", "none"),
];
/// A URL comes from the repository, and must not name one of git's helper programs.
const PLAIN_GIT: &[(&str, &str)] = &[
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:file"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

pub(crate) struct Tools {
    pub(crate) cache: Cache,
    /// The program, and its command that builds.
    kustomize: (Program, &'static str),
    helm: Result<Program>,
    git: Option<Program>,
    /// What this run has fetched, by its key in the cache.
    pub(crate) downloads: Memo<String, Tree>,
}

impl Tools {
    pub(crate) fn find(cache_folder: Option<&Path>, is_offline: bool) -> Result<Self> {
        let variables = if is_offline { OFFLINE_GO } else { BRIEF_GO };
        let mut builders = [("kustomize", "build"), ("kubectl", "kustomize")].into_iter();
        let kustomize =
            builders.find_map(|(name, command)| Some((Program::find(name, variables)?, command)));
        Ok(Self {
            kustomize: kustomize.context(
                "neither kustomize nor kubectl is on the PATH. Install one: \
                 https://kubectl.docs.kubernetes.io/installation/kustomize/",
            )?,
            helm: Program::helm("helm", BRIEF_GO),
            git: Program::find("git", PLAIN_GIT),
            cache: Cache::open(cache_folder, is_offline)?,
            downloads: Memo::default(),
        })
    }

    pub(crate) fn helm(&self) -> Result<&Program> {
        self.helm.as_ref().map_err(|error| anyhow!("{error}"))
    }

    pub(crate) fn git(&self) -> Result<&Program> {
        self.git
            .as_ref()
            .context("git is not on the PATH. Install it: https://git-scm.com/downloads")
    }

    pub(crate) fn kustomize_identity(&self) -> String {
        self.kustomize.0.identity()
    }

    /// Builds as Flux does: any file may be loaded, and only built-in plugins run.
    pub(crate) fn kustomize(&self, folder: &Path) -> Result<Vec<u8>> {
        let (program, command) = &self.kustomize;
        let arguments = [
            command.as_ref(),
            "--load-restrictor=LoadRestrictionsNone".as_ref(),
            folder.as_os_str(),
        ];
        program
            .run::<&OsStr>(arguments)
            .map_err(|error| self.tidied(&error))
    }

    /// A program's error, short and without the names of our copies.
    pub(crate) fn tidied(&self, error: &anyhow::Error) -> anyhow::Error {
        const LONGEST: usize = 700;
        let work = regex_lite::escape(&self.cache.work.path().to_string_lossy());
        let text = format!("{error:#}").replace(" Error:", "");
        let copies = regex_lite::Regex::new(&format!(r"{work}/[^/]+/(files/)?|\.build-\w+"));
        let text: Vec<_> = copies
            .map_or(text.clone(), |it| it.replace_all(&text, "").into_owned())
            .chars()
            .collect();
        // kustomize puts the cause last, and Helm first.
        match text.len().checked_sub(LONGEST).filter(|&excess| excess > 0) {
            Some(excess) => {
                let (head, tail) = (&text[..LONGEST / 2], &text[LONGEST / 2 + excess..]);
                anyhow!(
                    "{} ... {}",
                    String::from_iter(head),
                    String::from_iter(tail)
                )
            }
            None => anyhow!(String::from_iter(text)),
        }
    }
}
