//! Writes a changed copy of the checkout back to the disk.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};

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

pub(crate) fn differences<'a>(
    checkout: &'a Tree,
    changed: &'a Tree,
) -> Result<Vec<Difference<'a>>> {
    let names: BTreeSet<_> = checkout.files.keys().chain(changed.files.keys()).collect();

    let mut differences = Vec::new();
    for name in names {
        let [before, after] =
            [checkout, changed].map(|tree| tree.files.get(name).map(|file| &*file.bytes));
        if before != after {
            differences.push(Difference {
                name,
                before,
                after: after.map(str::from_utf8).transpose()?,
            });
        }
    }
    Ok(differences)
}

/// Writes all the differences, or none.
pub(crate) fn store(
    repository: &Repository,
    differences: &[Difference],
    tools: &Tools,
) -> Result<()> {
    for difference in differences {
        refuse_unsafe_place(repository, difference.name)?;
    }

    let new = differences
        .iter()
        .filter(|difference| difference.before.is_none());
    let new: Vec<_> = new.map(|difference| difference.name).collect();
    if let Some(git) = &tools.git
        && let Some(ignored) = git.first_ignored(&repository.root, &new)?
    {
        bail!("nothing was written, because Git ignores {ignored}, so Flux would never get it");
    }

    let edits: Vec<_> = differences
        .iter()
        .map(
            |&Difference {
                 name,
                 before,
                 after,
             }| Edit {
                path: repository.root.join(name),
                before,
                after,
            },
        )
        .collect();
    replace::with_folders(&edits)
}

/// The copy lacks what Git ignores, so only the disk shows a link that would lead a write elsewhere.
fn refuse_unsafe_place(repository: &Repository, name: &str) -> Result<()> {
    let is_link =
        |place: &&str| !place.is_empty() && Path::is_symlink(&repository.root.join(place));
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
