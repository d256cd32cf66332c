//! The files that source-controller would hand over for a source.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::repo::git::Revision;
use crate::repo::memo::Memo;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::path;

const ALWAYS_IGNORED: &str = ".gitignore .gitmodules .gitattributes";

/// Flux leaves these out only while a source has no pattern of its own.
const IGNORED_BY_DEFAULT: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml \
    .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml .goreleaser.yml \
    .sops.yaml .flux.yaml";

/// How to come by a source's files. `ignore` is the source's `spec.ignore`.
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
        revision: Revision,
        ignore: String,
    },
    Copies(Vec<CopyStep>),
}

/// One step of an ArtifactGenerator, or an `include` of a GitRepository.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CopyStep {
    pub source: Recipe,
    /// A file, a folder or a glob.
    pub from: String,
    pub to: String,
    pub exclude: Vec<String>,
}

/// The artifacts of one state of the checkout.
pub(crate) struct Artifacts<'a> {
    pub tools: &'a Tools,
    checkout: &'a Tree,
    made: Memo<Recipe, Tree>,
}

impl<'a> Artifacts<'a> {
    pub(crate) fn new(tools: &'a Tools, checkout: &'a Tree) -> Self {
        Self {
            tools,
            checkout,
            made: Memo::default(),
        }
    }

    pub(crate) fn get(&self, recipe: &Recipe) -> Result<Arc<Tree>> {
        self.made.get(recipe, || match recipe {
            Recipe::Checkout { ignore } => Ok(without_ignored(self.checkout, ignore)),
            Recipe::Folder { path, ignore } => Ok(without_ignored(&Tree::read(path)?, ignore)),
            Recipe::Git {
                url,
                revision,
                ignore,
            } => {
                let files = self.tools.repository(url, revision)?;
                Ok(without_ignored(&files, ignore))
            }
            Recipe::Copies(steps) => {
                let mut tree = Tree::default();
                for step in steps {
                    step.copy(&*self.get(&step.source)?, &mut tree)?;
                }
                Ok(tree)
            }
        })
    }
}

impl CopyStep {
    /// Copies all that is in the folder `from`.
    pub(super) fn of_folder(source: Recipe, from: &str, to: &str) -> Self {
        Self {
            source,
            from: format!("{from}/**"),
            to: to.to_owned(),
            exclude: Vec::new(),
        }
    }

    fn copy(&self, source: &Tree, target: &mut Tree) -> Result<()> {
        let inside = |place: &str| {
            path::join("", place).with_context(|| format!("{place} leads out of the artifact"))
        };
        let (pattern, destination) = (inside(&self.from)?, inside(&self.to)?);
        let wanted = glob(&pattern)?;
        let unwanted: Vec<_> = self
            .exclude
            .iter()
            .map(|pattern| glob(pattern))
            .collect::<Result<_>>()?;
        let is_renamed = source.files.contains_key(&pattern)
            && !self.to.ends_with('/')
            && !destination.is_empty();

        let new_name = |name: &str| {
            let rest = path::within(name, dropped_folders(&pattern))?;
            let is_wanted = path::ancestors(name).any(|above| wanted.is_match(above));
            let spellings = [name, rest, path::file_name(name)];
            if !is_wanted
                || unwanted
                    .iter()
                    .any(|glob| spellings.iter().any(|name| glob.is_match(name)))
            {
                return None;
            }
            Some(if is_renamed {
                destination.clone()
            } else {
                path::below(&destination, rest)
            })
        };

        for (name, file) in &source.files {
            target
                .files
                .extend(new_name(name).map(|name| (name, file.clone())));
        }
        for (name, &reason) in &source.left_out {
            target
                .left_out
                .extend(new_name(name).map(|name| (name, reason)));
        }
        Ok(())
    }
}

/// The folders that a copy leaves behind. A plain path is copied as by `cp -r`. Of globs, only one that ends in `/**`
/// drops its folders.
fn dropped_folders(pattern: &str) -> &str {
    let is_glob = |text: &str| text.contains(['*', '?', '[', '{']);
    match pattern.strip_suffix("/**") {
        Some(folder) if !is_glob(folder) => folder,
        _ if is_glob(pattern) => "",
        _ => path::parent(pattern),
    }
}

fn glob(pattern: &str) -> Result<GlobMatcher> {
    Ok(GlobBuilder::new(pattern)
        .literal_separator(true)
        .build()?
        .compile_matcher())
}

fn without_ignored(tree: &Tree, extra_patterns: &str) -> Tree {
    let patterns = own_patterns(tree, extra_patterns);
    let defaults = if patterns.is_empty() {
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
        // In Flux, unlike in Git, the last pattern that matches wins even below an excluded folder.
        let last_match = patterns
            .iter()
            .rev()
            .filter_map(|(folder, pattern)| {
                Some(pattern.matched_path_or_any_parents(path::within(name, folder)?, false))
            })
            .find(|answer| !answer.is_none());

        if last_match.is_some_and(|answer| answer.is_ignore()) {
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

/// Each line of the `.sourceignore` files and of `extra`, with the folder that it applies to. The weakest is first.
fn own_patterns<'t>(tree: &'t Tree, extra: &str) -> Vec<(&'t str, Gitignore)> {
    let files = tree
        .files
        .iter()
        .filter(|(name, _)| path::file_name(name) == ".sourceignore");
    let mut texts: Vec<_> = files
        .map(|(name, file)| (path::parent(name), String::from_utf8_lossy(&file.bytes)))
        .collect();
    texts.sort_by_key(|(folder, _)| folder.len());
    texts.push(("", extra.into()));

    texts
        .iter()
        .flat_map(|(folder, text)| text.lines().map(|line| (*folder, matcher([line]))))
        .filter(|(_, pattern)| !pattern.is_empty())
        .collect()
}

fn matcher<'l>(lines: impl IntoIterator<Item = &'l str>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in lines {
        // A pattern that is not valid matches nothing, as in Flux.
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::tree::File;

    #[test]
    fn a_copy_keeps_the_folders_that_flux_keeps() {
        let mut source = Tree::default();
        source
            .files
            .insert("a/b/c.yaml".to_owned(), File::new(b"", None));

        for (from, to, expected) in [
            ("a/**", "", "b/c.yaml"),
            ("**", "x/", "x/a/b/c.yaml"),
            ("a/b/*.yaml", "", "a/b/c.yaml"),
            ("a/b", "x/", "x/b/c.yaml"),
            ("a/b/c.yaml", "d.yaml", "d.yaml"),
        ] {
            let step = CopyStep {
                source: Recipe::Copies(Vec::new()),
                from: from.to_owned(),
                to: to.to_owned(),
                exclude: Vec::new(),
            };
            let mut target = Tree::default();
            step.copy(&source, &mut target).unwrap();
            assert_eq!(Vec::from_iter(target.files.keys()), [expected], "{from}");
        }
    }
}
