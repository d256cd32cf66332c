//! Runs `templates/probe.sh`. The script is the same for every gate: its targets come in as arguments.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, EnvVar};
use serde_json::json;

use crate::contract::canary::{ADMISSION_REVIEW, CONVERSION_REVIEW, Trigger};
use crate::contract::cause::Cause;
use crate::contract::spec::{Arrival, ConfigurationKind, Informed, Spec, Target, Tripwire};
use crate::syntax::json::View;
use crate::syntax::url::{url_path, url_segment};

const TEMPLATE: &str = include_str!("../../../templates/probe.sh");
const CAUSES_GO_HERE: &str = "# <causes>";

/// The script as it runs. Every revision of a release stores it, so it has no comments.
pub(crate) static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let filled = TEMPLATE
        .replace(CAUSES_GO_HERE, table_of_causes().trim())
        .replace("<admission review>", ADMISSION_REVIEW)
        .replace("<conversion review>", CONVERSION_REVIEW);

    // Going line by line also undoes the CRLF of a checkout on Windows.
    let code = filled
        .lines()
        .filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
});

/// One arm of a `case` for each cause that the script names.
fn table_of_causes() -> String {
    let words: Vec<_> = TEMPLATE.split([' ', '\n', '\r', ';']).collect();
    let mut names: Vec<_> = words
        .windows(2)
        .filter(|pair| ["saw", "doubt", "judge_connection"].contains(&pair[0]))
        .map(|pair| pair[1])
        .collect();
    names.sort_unstable();
    names.dedup();

    let mut table = String::new();
    for name in names {
        // The other words are variables, or stand in comments.
        let Ok(cause) = serde_json::from_value::<Cause>(name.into()) else {
            continue;
        };
        let (level, depth) = (cause.level() as u8, cause.depth());
        let remedy = cause.remedy().replace('\'', r"'\''");
        table += &format!("    {name}) is {level} {depth} '{remedy}' ;;\n");
    }
    table
}

pub(super) fn container(image: &str, spec: &Spec) -> Container {
    let command = ["sh", "-c", &SCRIPT, "probe"];
    // A guess may be awaited for long, so the targets that are sure go first.
    let (inferred, declared): (Vec<_>, Vec<_>) =
        spec.targets.iter().partition(|target| target.is_inferred);
    let arguments = declared.into_iter().chain(inferred).map(argument);

    Container {
        image: Some(image.to_owned()),
        command: Some(command.map(str::to_owned).into()),
        args: Some(arguments.collect()),
        env: Some(variables(spec)),
        ..Default::default()
    }
}

fn variables(spec: &Spec) -> Vec<EnvVar> {
    let rollout = spec.rollout_seconds.unwrap_or(spec.timeout_seconds);
    let informed = spec.informed.as_ref().map(|Informed { namespace, name }| {
        format!("{} {}", url_segment(namespace), url_segment(name))
    });
    let tripwire = spec.tripwire.as_ref();
    let tripwire = tripwire.map(|Tripwire { url, revision }| format!("{url} {revision}"));

    let switch = |is_on: bool| is_on.then(|| "1".to_owned());
    let variables = [
        ("LIMIT", Some(spec.timeout_seconds.to_string())),
        ("ROLLOUT_LIMIT", Some(rollout.to_string())),
        ("PATIENCE", Some(spec.patience().to_string())),
        ("STRICT", switch(spec.strict)),
        ("WARN_ONLY", switch(spec.warn_only)),
        ("PROXY_ONLY", switch(spec.proxy_only)),
        ("SENTINEL", switch(spec.sentinel)),
        ("SCALE", spec.scale.clone()),
        ("RELEASE", spec.release.clone()),
        ("INFORMED", informed),
        ("TRIPWIRE", tripwire),
        ("QUIET", switch(spec.quiet)),
    ];

    let given = variables.into_iter().filter(|(_, value)| value.is_some());
    given
        .map(|(name, value)| EnvVar {
            name: name.to_owned(),
            value,
            value_from: None,
        })
        .collect()
}

/// Pairs of a key and a value, as the script's `read_target` takes them. A word from a chart is
/// URL-encoded, so none holds a space, a quote or a `$`.
#[derive(Default)]
struct Pairs(Vec<String>);

impl Pairs {
    fn add(&mut self, key: &str, value: impl std::fmt::Display) {
        self.0.push(format!("{key} {value}"));
    }
}

pub(crate) fn argument(target: &Target) -> String {
    let mut pairs = Pairs::default();
    pairs.add("namespace", url_segment(&target.namespace));
    pairs.add("service", url_segment(&target.service));
    pairs.add("port", target.port);
    pairs.add("proxy", url_segment(&target.proxy_name()));
    for workload in &target.workloads {
        let name = url_segment(&workload.name);
        pairs.add("workload", format!("{}/{name}", workload.kind.plural()));
    }
    for path in &target.paths {
        pairs.add("path", url_path(path));
    }
    add_reads(&mut pairs, target);
    add_calls(&mut pairs, target);

    let traits = [
        ("following-paths", target.follows_paths),
        ("listed", target.listed.is_some()),
        ("registering", target.registers),
        ("inferred", target.is_inferred),
        ("unverified", target.any_certificate),
    ];
    for (name, holds) in traits {
        if holds {
            pairs.add("is", name);
        }
    }
    pairs.0.join(" ")
}

/// The URLs of the configurations, each under the word for how sure its caBundle is to arrive.
fn add_reads(pairs: &mut Pairs, target: &Target) {
    let word = |arrival: Arrival| json!(arrival).text().to_owned();
    for named in &target.configurations {
        let url = format!("{}/{}", named.kind.url(), url_segment(&named.name));
        pairs.add(&word(named.arrival), url);
    }
    if let Some(arrival) = target.listed {
        for kind in ConfigurationKind::ADMISSION {
            pairs.add(&word(arrival), kind.url());
        }
    }
    for name in &target.twin_configurations {
        let all = ConfigurationKind::ValidatingWebhookConfiguration.url();
        pairs.add("own", format!("{all}/{name}"));
    }
}

fn add_calls(pairs: &mut Pairs, target: &Target) {
    if let Some(canary) = &target.canary
        && let Trigger::ConfigMap(name) = &canary.trigger
    {
        pairs.add("config-map", name);
        pairs.add("canary", &canary.webhook);
    }
    for twin in &target.twins {
        match &twin.handler {
            Some(path) => pairs.add(
                "handler",
                format!("{} by {}", url_path(path), twin.call.webhook),
            ),
            None if twin.stands_alone => pairs.add("lone-twin", &twin.call.webhook),
            None => pairs.add("twin", &twin.call.webhook),
        }
    }
}
