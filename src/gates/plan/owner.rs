//! Tells one release from another. Helm gives a post-renderer neither the name nor the namespace,
//! though its command line may show the namespace.

use crate::k8s::manifest::{Manifest, Object};
use crate::targets::Target;

/// One object that stands for the release in a gate's name. No two releases can own the same object.
pub(super) struct Owner {
    pub identity: String,
    /// Without a namespace, the identity may also be that of a release in another namespace.
    pub is_unique: bool,
}

impl Owner {
    /// Returns `None` where the release owns every target, since the Services then name the gate well.
    pub(super) fn of(
        targets: &[&Target],
        manifest: &Manifest,
        release_namespace: Option<&str>,
    ) -> Option<Self> {
        if targets.iter().all(|target| target.service.is_some()) {
            return None;
        }

        if let Some(own) = targets.iter().find(|target| target.service.is_some()) {
            return Some(Self {
                identity: own.address.service.clone(),
                is_unique: true,
            });
        }

        // The least rank wins: an ordinary object before a hook, and a known namespace before an unknown one.
        let rank = |object: &Object| {
            let namespace = manifest.namespace_of(object).or(release_namespace);
            (
                object.is_any_hook(),
                namespace.is_none(),
                format!("{}/{object}", namespace.unwrap_or_default()),
            )
        };
        let (_, lacks_namespace, identity) = manifest.objects().map(rank).min().unwrap_or_default();
        Some(Self {
            identity,
            is_unique: !lacks_namespace,
        })
    }
}
