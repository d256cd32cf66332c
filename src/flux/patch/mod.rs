//! Flux runs no post-renderer program, so the gate is generated ahead of time and kept in Git.

mod entry;
mod fit;
mod plain;
mod standalone;

use serde_json::{Value, json};

pub(crate) use entry::{fitting, literal_pattern, patch, storing};
pub(crate) use fit::{comparable, misfit, misnamed};
pub(crate) use plain::{as_resources, sentinel};
pub(crate) use standalone::standalone;
pub(crate) use standalone::{Placement, STANDALONE_HEADER};

use crate::contract::names;
use crate::flux::model::helm_release::HelmRelease;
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
        wanted.is_none_or(|it| {
            it.name == release.0.name()
                && it
                    .namespace
                    .as_deref()
                    .is_none_or(|own| release.0.namespace() == Some(own))
        })
    };
    let label = |release: HelmRelease| {
        [release.0.namespace(), Some(release.0.name())]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("/")
    };
    let all = HelmRelease::all_in(manifest)
        .map(label)
        .collect::<Vec<_>>()
        .join(", ");
    match HelmRelease::all_in(manifest)
        .filter(is_wanted)
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok(only),
        _ if all.is_empty() => Err(FormError::NoRelease {
            file: file.to_owned(),
        }),
        _ => Err(FormError::ReleaseNotChosen {
            file: file.to_owned(),
            names: all,
        }),
    }
}

/// Flux fills a variable in after it has read the file, so only the user can tell us its value.
fn is_variable(text: &str) -> bool {
    text.contains("${")
}

/// The chart's objects, in the namespace where `release` installs them.
fn read_render<'s>(
    render: &'s Source,
    release: HelmRelease,
    settings: &TargetSettings,
) -> Result<Manifest<'s>, FormError> {
    let own = release.0.spec()["targetNamespace"]
        .as_str()
        .filter(|it| !is_variable(it));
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

/// A render under another name or namespace would give a gate for Services that never exist.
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
        address.namespace != *namespace
            && follows_release
            && !settings
                .targets
                .skip
                .iter()
                .any(|skip| skip.covers(address))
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

/// The digest follows what makes the webhook's pods roll, but not generated certificates and passwords, nor
/// the checksum annotations that charts take of them.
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
        Value::String(argument) => argument
            .split_once('=')
            .filter(|(flag, _)| sounds_secret(flag))
            .map_or(&**argument, |(flag, _)| flag)
            .into(),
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
