//! Writes a changed copy of the checkout back to the disk.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::generated::ATTRIBUTES;
use crate::flux::walk::Repository;
use crate::repo::tools::Tools;
use crate::repo::tree::Tree;
use crate::syntax::path;
use crate::system::replace::{self, Edit};

/// One file in which a changed copy differs from the checkout.
pub(crate) struct Difference<'a> {
    pub name: &'a str,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a str>,
}

/// What has to be written. It is an error if that cannot be done safely, or would not reach Flux.
pub(super) fn differences<'a>(
    repository: &'a Repository,
    changed: &'a Tree,
    tools: &Tools,
) -> Result<Vec<Difference<'a>>> {
    let names: BTreeSet<_> = repository
        .tree
        .files
        .keys()
        .chain(changed.files.keys())
        .collect();

    let mut differences = Vec::new();
    for name in names {
        let [before, after] =
            [&repository.tree, changed].map(|tree| tree.files.get(name).map(|file| &*file.bytes));
        if before != after {
            refuse_unsafe_place(repository, name)?;
            differences.push(Difference {
                name,
                before,
                after: after.map(str::from_utf8).transpose()?,
            });
        }
    }

    let Some(git) = &tools.git else {
        return Ok(differences);
    };
    let new = differences
        .iter()
        .filter(|difference| difference.before.is_none());
    let ignored = git.would_ignore(
        &repository.root,
        &Vec::from_iter(new.map(|difference| difference.name)),
    )?;

    // Flux can do without the marks for a review.
    if let Some(needed) = ignored
        .iter()
        .find(|name| path::file_name(name) != ATTRIBUTES)
    {
        bail!("nothing was written, because Git ignores {needed}, so Flux would never get it");
    }
    differences.retain(|difference| !ignored.contains(difference.name));
    Ok(differences)
}

/// Writes all the differences, or none.
pub(super) fn store(repository: &Repository, differences: &[Difference]) -> Result<()> {
    let edits = differences.iter().map(
        |&Difference {
             name,
             before,
             after,
         }| Edit {
            path: repository.root.join(name),
            before,
            after,
        },
    );
    replace::with_folders(&edits.collect::<Vec<_>>())
}

/// The copy lacks what Git ignores, so only the disk shows a link that would lead a write elsewhere.
fn refuse_unsafe_place(repository: &Repository, name: &str) -> Result<()> {
    let is_link = |place: &&str| !place.is_empty() && repository.root.join(place).is_symlink();
    if let Some(link) = path::ancestors(name).find(is_link) {
        bail!(
            "nothing was written, because {} is a symbolic link, which Flux does not follow",
            repository.shown(link)
        );
    }

    if name.contains(char::REPLACEMENT_CHARACTER) {
        bail!(
            "nothing was written, because the name of {} is not UTF-8: rename it",
            repository.shown(name)
        );
    }
    Ok(())
}
