//! Runs `templates/probe.sh`. The script is fixed: what it checks comes in as arguments.

use k8s_openapi::api::core::v1::{Container, EnvVar, ExecAction, Probe};

use crate::spec::{Arrival, SCRATCH_DIR, Spec, Target, url_path, url_segment};

const SCRIPT: &str = include_str!("../../templates/probe.sh");

pub(super) fn container(image: &str, spec: &Spec) -> Container {
    let switches = [
        ("STRICT", spec.strict),
        ("WARN_ONLY", spec.warn_only),
        ("PROXY_ONLY", spec.proxy_only),
        ("SENTINEL", spec.sentinel),
    ];
    let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (name, "1".to_owned()));
    let variables = [("LIMIT", spec.timeout_seconds.to_string())].into_iter().chain(switches);
    let is_ready = ["test", "-f", &format!("{SCRATCH_DIR}/passed")].map(str::to_owned);
    Container {
        image: Some(image.to_owned()),
        command: Some(["sh", "-c", &without_comments(SCRIPT), "probe"].map(str::to_owned).into()),
        args: Some(spec.targets.iter().flat_map(|target| checks(target, spec.proxy_only)).collect()),
        env: Some(
            variables
                .map(|(name, value)| EnvVar { name: name.to_owned(), value: Some(value), value_from: None })
                .collect(),
        ),
        startup_probe: Some(Probe { exec: Some(ExecAction { command: Some(is_ready.into()) }), ..Default::default() }),
        ..Default::default()
    }
}

/// Every release revision stores the script. A checkout on Windows may have given it CRLF.
fn without_comments(script: &str) -> String {
    let code = script.lines().filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
}

/// One argument for each check. Its words are URL-encoded, so none holds a space, a quote or a `$`.
fn checks(target: &Target, proxy_only: bool) -> Vec<String> {
    let (namespace, service, proxy) =
        (url_segment(&target.namespace), url_segment(&target.service), url_segment(&target.proxy_name()));
    let check = |stage: &str, details: String| {
        format!("{stage} {namespace} {service} {} {details}", target.port).trim_end().to_owned()
    };
    let paths: Vec<_> = target.paths.iter().map(|path| url_path(path)).collect();
    let reach = check("reach", format!("{proxy} {}", paths.join(" ")));
    if proxy_only {
        return vec![reach];
    }
    let rollouts =
        target.workloads.iter().map(|it| check("rollout", format!("{} {}", it.kind.plural(), url_segment(&it.name))));
    let admission = target.canary.iter().map(|canary| {
        let certificate = if target.any_certificate { "any" } else { "verified" };
        check("admission", format!("{proxy} {} {} {certificate}", canary.webhook, canary.path))
    });
    let mut trust: Vec<_> = target
        .configurations
        .iter()
        .map(|it| {
            let arrival = match it.arrival {
                Arrival::Certain => "certain",
                Arrival::Likely => "likely",
                Arrival::Later => "later",
            };
            check("trust", format!("{} {} {} {arrival}", it.kind.group(), it.kind.plural(), url_segment(&it.name)))
        })
        .collect();
    if trust.is_empty() {
        trust.push(check("trust", String::new()));
    }
    rollouts.chain([reach]).chain(admission).chain(trust).collect()
}
