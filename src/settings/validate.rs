//! Refuses now what the apiserver would refuse halfway through a release.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::names::{is_dns_label, is_label_word};
use super::{FleetSettings, PodSettings, ProbeSettings, Settings, TargetSettings};

/// The gate sets the labels and annotations whose keys start like this.
const RESERVED_PREFIXES: [&str; 3] = ["helm.sh/hook", "argocd.argoproj.io/hook", "webhook-gate/"];

#[derive(Debug, thiserror::Error)]
#[error("{option}: {cause}")]
pub(crate) struct ConfigError {
    /// The option's key in the config file.
    pub option: &'static str,
    cause: String,
}

/// Fails unless `is_valid`. The message is the option, the value, and then `fault`.
fn ensure(
    is_valid: bool,
    option: &'static str,
    value: &str,
    fault: &str,
) -> Result<(), ConfigError> {
    if is_valid {
        return Ok(());
    }

    let cause = format!("{value:?} {fault}");
    Err(ConfigError { option, cause })
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        validate_probe(&self.probe)?;
        validate_targets(&self.targets)?;
        validate_fleet(&self.fleet)?;
        validate_pod(&self.pod)
    }
}

fn validate_probe(probe: &ProbeSettings) -> Result<(), ConfigError> {
    if probe.strict && probe.proxy_only {
        let cause = "it cannot pass with --proxy-only, which leaves every stage but reach unproved";
        return Err(ConfigError {
            option: "strict",
            cause: cause.to_owned(),
        });
    }

    for (option, image) in [("image", &probe.image), ("curlImage", &probe.curl_image)] {
        if let Some(image) = image {
            let is_reference = !image.is_empty() && !image.contains(char::is_whitespace);
            ensure(is_reference, option, image, "is not an image reference")?;
        }
    }
    Ok(())
}

fn validate_targets(targets: &TargetSettings) -> Result<(), ConfigError> {
    if let Some(name) = &targets.namespace {
        let fault = "is not a namespace name";
        ensure(is_dns_label(name), "namespace", name, fault)?;
    }

    for operator in &targets.known_operators {
        let is_narrowed = !operator.service_labels.is_empty()
            || operator.service_env.is_some()
            || operator.image.is_some();
        let fault = "would match every Service: give it serviceLabels, serviceEnv or image";
        ensure(is_narrowed, "knownOperators", &operator.name, fault)?;
    }
    Ok(())
}

fn validate_fleet(fleet: &FleetSettings) -> Result<(), ConfigError> {
    if let Some(version) = &fleet.kube_version {
        let fault = "is not a version, such as 1.34 or v1.34.2";
        ensure(is_version(version), "kubeVersion", version, fault)?;
    }

    for source in fleet.sources.keys() {
        let has_two_parts = source.split('/').count() == 2;
        ensure(has_two_parts, "sources", source, "is not NAMESPACE/NAME")?;
    }
    Ok(())
}

fn validate_pod(pod: &PodSettings) -> Result<(), ConfigError> {
    for (option, map) in [("labels", &pod.labels), ("annotations", &pod.annotations)] {
        for key in map.keys() {
            ensure(is_qualified_name(key), option, key, "is not a valid key")?;
            ensure(!is_reserved(key), option, key, "is set by the gate itself")?;
        }
    }

    for value in pod.labels.values() {
        let is_valid = value.is_empty() || is_label_word(value);
        let fault = "is not a valid label value: use up to 63 letters, digits, '-', '_' and '.'";
        ensure(is_valid, "labels", value, fault)?;
    }

    if let Some(resources) = &pod.resources {
        let amounts = resources.requests.iter().chain(&resources.limits).flatten();
        for (_, Quantity(amount)) in amounts {
            let fault = "is not a quantity, such as 100m or 64Mi";
            ensure(is_quantity(amount), "resources", amount, fault)?;
        }
    }
    Ok(())
}

fn is_reserved(key: &str) -> bool {
    let mut prefixes = RESERVED_PREFIXES.iter();
    prefixes.any(|prefix| key.starts_with(prefix))
}

/// Whether `text` starts with a major and a minor version.
fn is_version(text: &str) -> bool {
    let mut numbers = text
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u8>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(_)), Some(Ok(_))))
}

fn is_quantity(text: &str) -> bool {
    let suffixes = [
        "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei",
    ];
    suffixes
        .iter()
        .filter_map(|suffix| text.strip_suffix(suffix)?.parse::<f64>().ok())
        .any(|number| number.is_finite() && number >= 0.0)
}

fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.split('.').all(is_dns_label) && is_label_word(name),
        None => is_label_word(key),
    }
}
