//! Runs `templates/probe.sh`. The script is fixed: what it checks comes in as arguments.

use k8s_openapi::api::core::v1::{Container, EnvVar};
use serde_json::json;

use crate::contract::brief::Brief;
use crate::contract::spec::{Configuration, Target};
use crate::syntax::json::View;
use crate::syntax::url::url_path;
use crate::syntax::url::url_segment;

const SCRIPT: &str = include_str!("../../../templates/probe.sh");

pub(super) fn container(image: &str, brief: &Brief) -> Container {
    let spec = &brief.spec;
    let switches = [
        ("STRICT", spec.strict),
        ("WARN_ONLY", spec.warn_only),
        ("PROXY_ONLY", spec.proxy_only),
        ("SENTINEL", spec.sentinel),
    ];
    let switches = switches
        .into_iter()
        .filter(|(_, is_on)| *is_on)
        .map(|(name, _)| (name, "1".to_owned()));
    let limits = [
        ("LIMIT", spec.timeout_seconds),
        (
            "ROLLOUT_LIMIT",
            brief.rollout_seconds.unwrap_or(spec.timeout_seconds),
        ),
    ];
    let variables = limits
        .into_iter()
        .map(|(name, seconds)| (name, seconds.to_string()))
        .chain(switches);
    let declared = brief
        .targets(false)
        .into_iter()
        .flat_map(|target| checks(target, spec.proxy_only, false));
    let inferred = brief
        .targets(true)
        .into_iter()
        .flat_map(|target| checks(target, spec.proxy_only, true));
    Container {
        image: Some(image.to_owned()),
        command: Some(
            ["sh", "-c", &without_comments(SCRIPT), "probe"]
                .map(str::to_owned)
                .into(),
        ),
        args: Some(declared.chain(inferred).collect()),
        env: Some(
            variables
                .map(|(name, value)| EnvVar {
                    name: name.to_owned(),
                    value: Some(value),
                    value_from: None,
                })
                .collect(),
        ),
        ..Default::default()
    }
}

/// Every release revision stores the script. A checkout on Windows may have given it CRLF.
fn without_comments(script: &str) -> String {
    let code = script
        .lines()
        .filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
}

/// Makes one argument for each check. Its words are URL-encoded, so none holds a space, a quote or a `$`.
fn checks(target: &Target, proxy_only: bool, is_inferred: bool) -> Vec<String> {
    let subject = format!(
        "{} {} {}",
        url_segment(&target.namespace),
        url_segment(&target.service),
        target.port
    );
    let mark = if is_inferred { "inferred " } else { "" };
    // A stage with nothing to look at is still listed, so that the script can call it unproved.
    let stage = |name: &str, details: Vec<String>| match details.is_empty() {
        true => vec![format!("{mark}{name} {subject}")],
        false => details
            .iter()
            .map(|detail| format!("{mark}{name} {subject} {detail}"))
            .collect(),
    };
    let proxy = url_segment(&target.proxy_name());
    let reach = stage(
        "reach",
        vec![
            target
                .paths
                .iter()
                .fold(proxy.clone(), |words, path| words + " " + &url_path(path)),
        ],
    );
    if proxy_only {
        return reach;
    }
    let workloads = target
        .workloads
        .iter()
        .map(|it| format!("{} {}", it.kind.plural(), url_segment(&it.name)));
    let certificate = if target.any_certificate {
        "any"
    } else {
        "verified"
    };
    let canary = target
        .canary
        .iter()
        .map(|it| format!("{proxy} {} {} {certificate}", it.webhook, it.path));
    let place = |it: &Configuration| {
        format!(
            "{} {} {}",
            it.kind.group(),
            it.kind.plural(),
            url_segment(&it.name)
        )
    };
    let arrival = |it: &Configuration| {
        if is_inferred {
            "named".into()
        } else {
            json!(it.arrival)
        }
    };
    let configurations = target
        .configurations
        .iter()
        .map(|it| format!("{} {}", place(it), arrival(it).text()));
    let is_named = is_inferred && !target.configurations.is_empty();
    let places = target
        .configurations
        .iter()
        .map(place)
        .collect::<Vec<_>>()
        .join(" ");
    [
        stage("rollout", workloads.collect()),
        if is_named {
            stage("registration", vec![places])
        } else {
            Vec::new()
        },
        reach,
        stage("admission", canary.collect()),
        stage("trust", configurations.collect()),
    ]
    .concat()
}
