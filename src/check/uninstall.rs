//! What an uninstall removes, and what it leaves.

use std::collections::HashSet;
use std::ptr;

use crate::k8s::manifest::{Manifest, Object};
use crate::syntax::stream::{last_template_in, place_in_chart};

pub(super) const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

pub(super) fn is_kept(object: &Object) -> bool {
    let policy = object.annotation(RESOURCE_POLICY).unwrap_or_default();
    policy.trim().eq_ignore_ascii_case("keep")
}

/// Whether it is an ordinary object that an uninstall deletes.
pub(super) fn is_removed(object: &Object) -> bool {
    object.hook().is_none() && !is_kept(object)
}

/// Whether the release runs a Job or a Pod on this event. What such a pod cleans up is not known.
pub(super) fn runs_pod_on(event: &str, manifest: &Manifest) -> bool {
    manifest
        .objects()
        .filter(|object| matches!(object.kind(), "Job" | "Pod"))
        .filter_map(Object::hook)
        .any(|hook| hook.runs_on(event))
}

/// The CRDs that come from a chart's `crds/` folder, which Helm installs and never removes.
pub(super) struct CrdsFolder<'m>(HashSet<*const Object<'m>>);

impl<'m> CrdsFolder<'m> {
    /// Helm names such a file only once, above all of its documents. If the file starts with `---`,
    /// that name stands in an empty document of its own.
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut members = HashSet::new();
        let mut previous: Option<&Object> = None;

        for object in manifest.all() {
            let source = object.document.source;
            let neighbour = previous.filter(|other| ptr::eq(other.document.source, source));
            previous = Some(object);
            if object.defined_kind().is_none() {
                continue;
            }

            let is_member = match file_named_for(object, neighbour) {
                Some(file) => is_in_crds_folder(file),
                None => neighbour.is_some_and(|other| members.contains(&ptr::from_ref(other))),
            };
            if is_member {
                members.insert(ptr::from_ref(object));
            }
        }
        Self(members)
    }

    pub(super) fn holds(&self, object: &Object<'m>) -> bool {
        self.0.contains(&ptr::from_ref(object))
    }
}

/// The file that is named in the object's document, or in an empty one since the `previous` object.
fn file_named_for<'m>(object: &Object<'m>, previous: Option<&Object>) -> Option<&'m str> {
    let document = &object.document;
    let gap_start = previous.map_or(0, |other| other.document.span.end);
    let gap = document.source.text.get(gap_start..document.span.start);

    document.template().or_else(|| last_template_in(gap?))
}

fn is_in_crds_folder(file: &str) -> bool {
    place_in_chart(file).is_some_and(|(_subcharts, path)| path.starts_with("crds/"))
}
