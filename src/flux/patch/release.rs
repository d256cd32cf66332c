//! The HelmRelease that a gate is made for, and its render as Flux would install it.

use crate::contract::spec::Informed;
use crate::flux::model::helm_release::HelmRelease;
use crate::flux::model::substitute::has_unknown;
use crate::gates::forms::{FormError, detect};
use crate::k8s::manifest::{Manifest, Reading};
use crate::settings::{NamespacedName, Settings, TargetSettings};
use crate::syntax::stream::Source;
use crate::targets::Detection;

/// The one HelmRelease in `manifest`, or the one that `wanted` names.
pub(crate) fn select<'m>(
    manifest: &'m Manifest<'m>,
    wanted: Option<&NamespacedName>,
    file: &str,
) -> Result<HelmRelease<'m>, FormError> {
    let is_wanted = |release: &HelmRelease| {
        let Some(wanted) = wanted else {
            return true;
        };
        let namespace = wanted.namespace.as_deref();
        wanted.name == release.0.name()
            && (namespace.is_none() || namespace == release.0.namespace())
    };
    let chosen: Vec<_> = HelmRelease::all_in(manifest).filter(is_wanted).collect();
    if let [only] = chosen[..] {
        return Ok(only);
    }

    let label = |release: HelmRelease| match release.0.namespace() {
        Some(namespace) => format!("{namespace}/{}", release.0.name()),
        None => release.0.name().to_owned(),
    };
    let labels: Vec<_> = HelmRelease::all_in(manifest).map(label).collect();
    let names = labels.join(", ");
    let file = file.to_owned();

    if names.is_empty() {
        Err(FormError::NoRelease { file })
    } else {
        Err(FormError::ReleaseNotChosen { file, names })
    }
}

/// Flux fills a variable in after it has read the file, so only the user can tell us its value.
pub(super) fn is_variable(text: &str) -> bool {
    text.contains("${")
}

/// The HelmRelease, where its gate can leave an event on it. That takes a sure name in the gate's own cluster.
pub(super) fn informed(release: HelmRelease) -> Option<Informed> {
    let (namespace, name) = (release.0.namespace()?, release.0.name());
    let is_sure = |text: &str| !is_variable(text) && !has_unknown(&text.into());
    let is_local = release.0.spec()["kubeConfig"].is_null();

    (is_local && is_sure(namespace) && is_sure(name)).then(|| Informed {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    })
}

/// The chart's objects, in the namespace where `release` installs them.
pub(super) fn read_render<'s>(
    render: &'s Source,
    release: HelmRelease,
    settings: &TargetSettings,
) -> Result<Manifest<'s>, FormError> {
    let own = release.0.spec()["targetNamespace"]
        .as_str()
        .filter(|namespace| !is_variable(namespace));
    let namespace = own
        .or(settings.namespace.as_deref())
        .or(release.target_namespace());

    let manifest = Manifest::load([render], Reading::Objects, namespace)?;
    if manifest.all().is_empty() {
        return Err(FormError::EmptyRender {
            file: render.name.clone(),
        });
    }
    Ok(manifest)
}

/// Finds the targets, and refuses a render that was made under another release name or namespace.
/// Its gate would wait for Services that never exist.
pub(super) fn detect_as_released<'m>(
    manifest: &'m Manifest<'m>,
    settings: &Settings,
) -> Result<Detection<'m>, FormError> {
    let detection = detect(manifest, settings)?;
    if let Some(target) = detection
        .targets
        .iter()
        .find(|target| target.address.service.starts_with("release-name"))
    {
        return Err(FormError::PlaceholderName(target.address.clone()));
    }

    let Some(namespace) = &manifest.namespace else {
        return Ok(detection);
    };
    let skipped = detection
        .skipped
        .iter()
        .filter_map(|skip| skip.subject.address());
    let mut addresses = detection
        .targets
        .iter()
        .map(|target| &target.address)
        .chain(skipped);
    let misplaced = addresses.find(|address| {
        let services = manifest.named("", "Service", &address.service);
        let follows_release = services
            .iter()
            .any(|service| service.namespace().is_none_or(|own| own == "default"));
        let is_skipped = settings
            .targets
            .skip
            .iter()
            .any(|skip| skip.covers(address));
        address.namespace != *namespace && follows_release && !is_skipped
    });

    match misplaced {
        Some(_) if is_variable(namespace) => Err(FormError::VariableNamespace(namespace.clone())),
        Some(address) => Err(FormError::WrongNamespace {
            address: address.clone(),
            namespace: namespace.clone(),
        }),
        None => Ok(detection),
    }
}
