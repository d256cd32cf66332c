//! Refuses now what the apiserver would refuse halfway through a release.

use super::Settings;

const RESERVED_PREFIXES: [&str; 3] = ["helm.sh/hook", "argocd.argoproj.io/hook", "webhook-gate/"];

#[derive(Debug, thiserror::Error)]
#[error("{option}: {cause}")]
pub(crate) struct ConfigError {
    /// The option's key in the config file.
    pub option: &'static str,
    cause: String,
}

/// Fails on the first of `values` that is not valid.
fn each<'a>(
    option: &'static str,
    values: impl IntoIterator<Item = &'a String>,
    is_valid: impl Fn(&str) -> bool,
    fault: &str,
) -> Result<(), ConfigError> {
    let invalid = values.into_iter().find(|value| !is_valid(value));
    invalid.map_or(Ok(()), |value| {
        Err(ConfigError {
            option,
            cause: format!("{value:?} {fault}"),
        })
    })
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let Self {
            targets,
            probe,
            pod,
            fleet,
            ..
        } = self;
        if probe.strict && probe.proxy_only {
            let cause =
                "it cannot pass with --proxy-only, which leaves every stage but reach unproved"
                    .to_owned();
            return Err(ConfigError {
                option: "strict",
                cause,
            });
        }
        each(
            "namespace",
            &targets.namespace,
            is_dns_label,
            "is not a namespace name",
        )?;
        let is_version = |text: &str| {
            text.trim_start_matches('v')
                .split('.')
                .take(2)
                .filter(|it| it.parse::<u8>().is_ok())
                .count()
                == 2
        };
        each(
            "kubeVersion",
            &fleet.kube_version,
            is_version,
            "is not a version, such as 1.34 or v1.34.2",
        )?;
        each(
            "sources",
            fleet.sources.keys(),
            |key| key.split('/').count() == 2,
            "is not NAMESPACE/NAME",
        )?;
        for (option, map) in [("labels", &pod.labels), ("annotations", &pod.annotations)] {
            each(option, map.keys(), is_qualified_name, "is not a valid key")?;
            each(
                option,
                map.keys(),
                |key| !RESERVED_PREFIXES.iter().any(|it| key.starts_with(it)),
                "is set by the gate itself",
            )?;
        }
        let fault = "is not a valid label value: use up to 63 letters, digits, '-', '_' and '.'";
        each(
            "labels",
            pod.labels.values(),
            |value| value.is_empty() || is_label_word(value),
            fault,
        )?;
        for (option, image) in [("image", &probe.image), ("curlImage", &probe.curl_image)] {
            each(
                option,
                image,
                |image| !image.is_empty() && !image.contains(char::is_whitespace),
                "is not an image reference",
            )?;
        }
        let figures = pod
            .resources
            .iter()
            .flat_map(|it| [&it.requests, &it.limits])
            .flatten()
            .flat_map(|it| it.values());
        each(
            "resources",
            figures.map(|figure| &figure.0),
            is_quantity,
            "is not a quantity, such as 100m or 64Mi",
        )?;
        let unbounded = targets.known_operators.iter().filter(|it| {
            it.service_labels.is_empty() && it.service_env.is_none() && it.image.is_none()
        });
        each(
            "knownOperators",
            unbounded.map(|it| &it.name),
            |_| false,
            "would match every Service: give it serviceLabels, serviceEnv or image",
        )
    }
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    is_label_word(text)
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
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

fn is_label_word(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.split('.').all(is_dns_label) && is_label_word(name),
        None => is_label_word(key),
    }
}
