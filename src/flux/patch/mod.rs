//! Flux runs no post-renderer program, so the gate is generated ahead of time and kept in Git.

mod entry;
mod fit;
mod plain;
mod standalone;
mod status;

use serde_json::{Value, json};

pub(crate) use entry::{Patched, fitting, literal_pattern, patch, storing};
pub(crate) use fit::{comparable, misnamed};
pub(crate) use plain::{SENTINEL_SUFFIX, SentinelParts, as_resources, operator_version, sentinel};
pub(crate) use standalone::standalone;
pub(crate) use standalone::{Placement, STANDALONE_HEADER};
pub(crate) use status::{GateStatus, Likeness, probed_addresses, why_not_held};

use crate::contract::names;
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
fn is_variable(text: &str) -> bool {
    text.contains("${")
}

/// The HelmRelease, where its gate can leave an event on it. That takes a sure name in the gate's own cluster.
fn informed(release: HelmRelease) -> Option<Informed> {
    let (namespace, name) = (release.0.namespace()?, release.0.name());
    let is_sure = |text: &str| !is_variable(text) && !has_unknown(&text.into());
    let is_local = release.0.spec()["kubeConfig"].is_null();

    (is_local && is_sure(namespace) && is_sure(name)).then(|| Informed {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    })
}

/// The chart's objects, in the namespace where `release` installs them.
fn read_render<'s>(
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
fn detect_as_released<'m>(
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

/// A digest that changes when the webhook's pods would roll, and is the same for two renders of one chart.
/// So it leaves out generated certificates and passwords, and the annotations that hold their checksums.
fn stable_digest(detection: &Detection) -> u64 {
    let workloads = detection
        .targets
        .iter()
        .flat_map(|target| &target.workloads);
    let parts: Vec<_> = workloads
        .filter_map(|workload| workload.pod())
        .map(|pod| json!([pod["metadata"]["labels"], without_secrets(&pod["spec"])]))
        .collect();

    let mut parts = json!(parts);
    parts.sort_all_objects();
    names::digest(&parts.to_string())
}

/// A copy of `value` in which each variable or `--flag=value` that looks secret keeps only its name.
fn without_secrets(value: &Value) -> Value {
    const SECRET_WORDS: [&str; 6] = ["pass", "secret", "token", "key", "cert", "anchor"];
    let sounds_secret = |name: &str| {
        SECRET_WORDS
            .iter()
            .any(|word| name.to_lowercase().contains(word))
    };
    let is_secret = |variable: &Value| {
        let name = variable["name"].as_str().unwrap_or_default();
        variable["value"]
            .as_str()
            .is_some_and(|text| text.contains("-----BEGIN") || sounds_secret(name))
    };

    match value {
        _ if is_secret(value) => value["name"].clone(),
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, value)| (key.clone(), without_secrets(value)))
                .collect(),
        ),
        Value::Array(items) => items.iter().map(without_secrets).collect(),
        Value::String(argument) => match argument.split_once('=') {
            Some((flag, _)) if sounds_secret(flag) => flag.into(),
            _ => value.clone(),
        },
        other => other.clone(),
    }
}

/// Writes YAML that a Kustomization's `postBuild` leaves alone: it would expand `${name}` and `$$`. It is
/// also ASCII, so that it fits a block scalar: `flux envsubst` drops a very long line.
fn substitution_proof(value: &Value) -> String {
    let yaml = crate::syntax::yaml::to_string(value);
    if yaml.is_ascii() && !yaml.contains("${") && !yaml.contains("$$") {
        return yaml;
    }

    let escaped = |c: char| {
        if c == '$' || c > '~' {
            format!("\\U{:08x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    format!("{value:#}\n").chars().map(escaped).collect()
}
