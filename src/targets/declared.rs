//! Targets that a configuration in the stream dials.

use super::candidate::Candidates;
use super::{SkipReason, Skipped, Subject};
use crate::k8s::manifest::{self, Manifest, Object};
use crate::syntax::stream::InputError;
use crate::syntax::yaml::path;

/// Returns the Services that are dialled, and the URLs, which no gate can probe.
pub(super) fn find<'m>(
    manifest: &'m Manifest<'m>,
) -> Result<(Candidates<'m>, Vec<Skipped>), InputError> {
    let mut candidates = Candidates::new();
    let mut urls = Vec::new();

    let installed = manifest.objects().filter(|object| object.is_installed());
    for dial in installed.flat_map(Object::dials) {
        if let Some(address) = dial.address() {
            let candidate = candidates.entry(address).or_default();
            if !dial.is_dormant() {
                candidate.dials.push(dial);
            }
        } else if let Some(url) = dial.url() {
            let skipped = Skipped {
                subject: Subject::Url(url.to_owned()),
                reason: SkipReason::DialledByUrl,
            };
            if !urls.contains(&skipped) {
                urls.push(skipped);
            }
        } else {
            let cause = "a service reference needs a name and a namespace, and any port must be from 1 to 65535";
            return Err(dial.object.error(&dial.path_to(&["service"]), cause));
        }
    }

    refuse_unreadable_webhooks(manifest)?;
    Ok((candidates, urls))
}

/// A `webhooks` that is no list shows no entry, so the release would go ungated without a word.
fn refuse_unreadable_webhooks(manifest: &Manifest) -> Result<(), InputError> {
    let configurations = manifest.objects().filter(|object| {
        object.group() == "admissionregistration.k8s.io"
            && manifest::DIALS.kinds.contains(&object.kind())
    });

    for configuration in configurations {
        let webhooks = &configuration.value["webhooks"];
        if !webhooks.is_null() && !webhooks.is_array() {
            return Err(configuration.error(&path!["webhooks"], "`webhooks` must be a list"));
        }
    }
    Ok(())
}
