//! Adds a sentinel to a provider's plain manifests, as a component of its Kustomization.
//!
//! The next round finds the sentinel in the build, and gives it a health check.

use super::{WriteError, Writer, Written};
use crate::flux::fix::attempt::Deed;
use crate::flux::fix::generated::{self, ATTRIBUTES, HEADER, INDEX, SENTINEL_FILE};
use crate::flux::model::fleet::Home;
use crate::flux::patch::{GateStatus, SENTINEL_SUFFIX, as_resources};
use crate::flux::walk::sentinels::Sentinel;
use crate::syntax::json::View;
use crate::syntax::path;

impl Writer<'_, '_> {
    pub(super) fn sentinel(&mut self, sentinel: &Sentinel) -> Written {
        let unit = sentinel.unit;
        let parts = match (&sentinel.status, &sentinel.fitting) {
            (GateStatus::Fits, _) => return Ok(()),
            (GateStatus::Obsolete, _) => return self.refuse_if_new(unit),
            (_, Err(cause)) => {
                return Err(WriteError::NoPlace(format!("no gate can be made: {cause}")));
            }
            (_, Ok(parts)) if parts.objects.is_empty() => return Ok(()),
            (_, Ok(parts)) => parts,
        };
        let objects = &parts.objects;

        // A sentinel that is stale as soon as it is built has copied an image that a later step changes.
        let key = self.key(unit);
        let copies_images = !self.lessons.without_copied_images.contains(&key);
        let is_stale = matches!(sentinel.status, GateStatus::Faulty(_));
        if copies_images && is_stale && self.attempt.has_done(&key, &Deed::AddedSentinel) {
            return Err(WriteError::ImagesCannotBeCopied(key));
        }
        let replacements = if copies_images {
            &parts.replacements[..]
        } else {
            &[]
        };

        if self.unit(unit).home != Home::File || self.unit(unit).parent.is_none() {
            return Err(WriteError::NoPlace(
                "no file of this repository can give it a component".to_owned(),
            ));
        }

        let no_place =
            || WriteError::NoPlace("its source holds no folder for a generated file".to_owned());
        let folders = self.folders(unit).ok_or_else(no_place)?;
        let folder = folders.components().map(|folder| folder + SENTINEL_SUFFIX);
        let component = self.first_usable(unit, folder).ok_or_else(no_place)?;

        // A renamed or copied Kustomization still lists the sentinel that it had.
        let mut listed = self.unit(unit).spec()["components"]
            .items()
            .iter()
            .map(View::text);
        if let Some(other) =
            listed.find(|way| way.ends_with(SENTINEL_SUFFIX) && *way != component.way)
        {
            return Err(WriteError::NoPlace(format!(
                "{other} was generated for another Kustomization: take it out of spec.components"
            )));
        }

        let files = [
            (SENTINEL_FILE, format!("{HEADER}{}", as_resources(objects))),
            (INDEX, generated::sentinel_index(replacements)),
            (ATTRIBUTES, generated::attributes()),
        ];
        for (name, text) in files {
            let file = path::below(&component.folder, name);
            if path::ancestors(&file).any(|place| self.is_the_users(place)) {
                return Err(WriteError::NoPlace(format!(
                    "something of yours is in the way of {file}"
                )));
            }
            self.attempt.put(&file, &text);
        }

        self.once(unit, "the gate", objects.clone().into())?;
        self.record(unit, Deed::AddedSentinel);
        self.wire(unit, component.way)
    }

    /// A sentinel that does not fit as soon as it is built has been changed by the user's kustomize file.
    fn refuse_if_new(&self, unit: usize) -> Written {
        if !self.attempt.has_done(&self.key(unit), &Deed::AddedSentinel) {
            return Ok(());
        }

        let cause = "its kustomize file would rename a sentinel, or have a Service select its pod"
            .to_owned();
        Err(WriteError::UnfitSentinel {
            unit: self.key(unit),
            cause,
        })
    }
}
