//! The files that source-controller would hand over for a source.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;

use crate::repo::cache::{Memo, Shared, share};
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::path;

const ALWAYS_IGNORED: &str = ".gitignore .gitmodules .gitattributes";
/// Flux leaves these out only while a source has no pattern of its own.
const IGNORED_BY_DEFAULT: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml \
    .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml .goreleaser.yml \
    .sops.yaml .flux.yaml";

/// How to come by a source's files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Recipe {
    Checkout {
        ignore: String,
    },
    Folder {
        path: PathBuf,
        ignore: String,
    },
    Git {
        url: String,
        reference: Value,
        ignore: String,
    },
    Copies(Vec<Copy>),
}

/// One step of an ArtifactGenerator, or an `include` of a GitRepository.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Copy {
    pub source: Recipe,
    /// A file, a folder or a glob.
    pub from: String,
    pub to: String,
    pub exclude: Vec<String>,
}

pub(crate) struct Artifact {
    pub tree: Tree,
    pub digest: String,
    folder: Shared<PathBuf>,
}

impl Artifact {
    pub(crate) fn new(tree: Tree) -> Self {
        Self {
            digest: tree.digest(),
            tree,
            folder: Shared::new(),
        }
    }

    /// A copy on disk, which is made only when a program needs it.
    pub(crate) fn folder(&self, tools: &Tools) -> Result<Arc<PathBuf>> {
        share(&self.folder, || {
            let folder = tools.cache.scratch()?.keep().join("files");
            self.tree.write_to(&folder).map(|()| folder)
        })
    }
}

/// The artifacts of one state of the checkout.
pub(crate) struct Artifacts<'a> {
    pub tools: &'a Tools,
    checkout: &'a Tree,
    made: Memo<Recipe, Artifact>,
}

impl<'a> Artifacts<'a> {
    pub(crate) fn new(tools: &'a Tools, checkout: &'a Tree) -> Self {
        Self {
            tools,
            checkout,
            made: Memo::default(),
        }
    }

    pub(crate) fn get(&self, recipe: &Recipe) -> Result<Arc<Artifact>> {
        self.made.get(recipe, || {
            Ok(Artifact::new(match recipe {
                Recipe::Checkout { ignore } => without_ignored(self.checkout, ignore),
                Recipe::Folder { path, ignore } => {
                    without_ignored(&Tree::read(path, &HashSet::new(), false)?, ignore)
                }
                Recipe::Git {
                    url,
                    reference,
                    ignore,
                } => without_ignored(&*self.tools.repository(url, reference)?, ignore),
                Recipe::Copies(copies) => copies
                    .iter()
                    .try_fold(Tree::default(), |tree, it| self.copied(tree, it))?,
            }))
        })
    }

    /// This follows `cp -r`. Of a glob, the folders before its first wildcard are dropped.
    fn copied(
        &self,
        mut tree: Tree,
        Copy {
            source,
            from,
            to,
            exclude,
        }: &Copy,
    ) -> Result<Tree> {
        let source = self.get(source)?;
        let inside = |it: &str| {
            path::join("", it).with_context(|| format!("{it} leads out of the artifact"))
        };
        let (pattern, target) = (inside(from)?, inside(to)?);
        let is_glob = |part: &str| part.contains(['*', '?', '[', '{']);
        let fixed = pattern
            .split('/')
            .take_while(|part| !is_glob(part))
            .collect::<Vec<_>>()
            .join("/");
        let dropped = if is_glob(&pattern) {
            &fixed
        } else {
            path::parent(&fixed)
        };
        let (wanted, unwanted) = (
            glob(&pattern)?,
            exclude
                .iter()
                .map(|it| glob(it))
                .collect::<Result<Vec<_>>>()?,
        );
        let is_renamed =
            source.tree.files.contains_key(&pattern) && !to.ends_with('/') && !target.is_empty();
        let place = |name: &str| {
            let rest = path::within(name, dropped)
                .filter(|_| path::ancestors(name).any(|it| wanted.is_match(it)))?;
            let is_excluded = unwanted.iter().any(|it| {
                [name, rest, path::file_name(name)]
                    .iter()
                    .any(|n| it.is_match(n))
            });
            (!is_excluded).then(|| {
                if is_renamed {
                    target.clone()
                } else {
                    path::below(&target, rest)
                }
            })
        };
        tree.files.extend(
            source
                .tree
                .files
                .iter()
                .filter_map(|(name, file)| Some((place(name)?, file.clone()))),
        );
        tree.left_out.extend(
            source
                .tree
                .left_out
                .iter()
                .filter_map(|(name, why)| Some((place(name)?, *why))),
        );
        Ok(tree)
    }
}

fn glob(pattern: &str) -> Result<GlobMatcher> {
    Ok(GlobBuilder::new(pattern)
        .literal_separator(true)
        .build()?
        .compile_matcher())
}

/// In Flux, unlike in Git, the last pattern that matches wins even below an excluded folder. So each is asked alone.
fn without_ignored(tree: &Tree, extra: &str) -> Tree {
    let files = tree
        .files
        .iter()
        .filter(|(name, _)| path::file_name(name) == ".sourceignore");
    let mut texts: Vec<_> = files
        .map(|(name, file)| (path::parent(name), String::from_utf8_lossy(&file.bytes)))
        .collect();
    texts.sort_by_key(|(folder, _)| folder.len());
    texts.push(("", extra.into()));
    let lines = texts
        .iter()
        .flat_map(|(folder, text)| text.lines().map(move |line| (*folder, matcher([line]))));
    let own: Vec<_> = lines.filter(|(_, matcher)| !matcher.is_empty()).collect();
    let defaults = if own.is_empty() {
        IGNORED_BY_DEFAULT
    } else {
        ""
    };
    let built_in = matcher(ALWAYS_IGNORED.split(' ').chain(defaults.split(' ')));
    let mut kept = Tree {
        left_out: tree.left_out.clone(),
        ..Tree::default()
    };
    for (name, file) in &tree.files {
        let mut answers = own.iter().rev().filter_map(|(folder, matcher)| {
            Some(matcher.matched_path_or_any_parents(path::within(name, folder)?, false))
                .filter(|it| !it.is_none())
        });
        if answers.next().is_some_and(|answer| answer.is_ignore()) {
            kept.left_out
                .insert(name.clone(), "is excluded by .sourceignore or spec.ignore");
        } else if !built_in
            .matched_path_or_any_parents(name, false)
            .is_ignore()
        {
            kept.files.insert(name.clone(), file.clone());
        }
    }
    kept
}

fn matcher<'l>(lines: impl IntoIterator<Item = &'l str>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    // A pattern that is not valid matches nothing, as in Flux.
    lines
        .into_iter()
        .for_each(|line| drop(builder.add_line(None, line)));
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
