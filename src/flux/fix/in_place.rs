//! `order --fix`, which knows no overlays and so edits each declaration where it stands.

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};

use crate::flux::model::fleet::{Home, Unit};
use crate::flux::order::{Analysis, UnitChange};
use crate::k8s::manifest;
use crate::system::files;
use crate::system::replace::{self, Edit};

pub(crate) struct Edited {
    /// The new text of each changed file, by its name.
    pub texts: IndexMap<String, String>,
    pub notes: Vec<String>,
}

/// Edits every file in memory before it writes the first.
pub(crate) fn fix(analysis: &Analysis) -> Result<Edited> {
    let mut by_file: IndexMap<&str, Vec<_>> = IndexMap::new();
    let mut notes = IndexSet::new();
    for UnitChange { unit, change } in analysis.changes() {
        let unit = &analysis.units()[unit];
        by_file
            .entry(&unit.declaration.document.source.name)
            .or_default()
            .push((unit.declaration, change));
        notes.insert(note(unit));
    }
    if by_file.contains_key(files::STDIN) {
        bail!("--fix cannot write to stdin: name the file");
    }

    let mut changed = Vec::new();
    for changes in by_file.values() {
        let source = changes[0].0.document.source;
        manifest::refuse_sealed(source)?;
        changed.push((source, manifest::edited(source, changes)?));
    }

    let edits = changed.iter().map(|(source, text)| Edit {
        path: source.name.clone().into(),
        before: Some(source.text.as_bytes()),
        after: Some(text),
    });
    replace::apply(&edits.collect::<Vec<_>>())?;

    Ok(Edited {
        texts: changed
            .into_iter()
            .map(|(source, text)| (source.name.clone(), text))
            .collect(),
        notes: notes.into_iter().collect(),
    })
}

fn note(unit: &Unit) -> String {
    let release = unit.declaration;
    let changed = format!("changed {release} in {}", release.document.source.name);
    match release.document.template() {
        Some(template) if unit.home == Home::Chart => {
            format!(
                "{changed}, which is a render: make the same change in {template}, or it is lost"
            )
        }
        _ => changed,
    }
}
