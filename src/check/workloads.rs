//! What the rules about a target's pods, and about two versions of them, share.

use std::collections::HashMap;

use serde_json::Value;

use crate::check::Release;
use crate::k8s::manifest::{Object, View};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn containers_path(workload: &Object) -> Vec<crate::syntax::yaml::Step<'static>> {
    if workload.kind() == "Pod" {
        path!["spec", "containers"]
    } else {
        path!["spec", "template", "spec", "containers"]
    }
}

/// The workloads that answer a target's calls. A Pod that is a hook runs to its end, and is then no endpoint.
pub(super) fn backends<'t, 'm>(
    target: &'t Target<'m>,
) -> impl Iterator<Item = &'m Object<'m>> + 't {
    target
        .workloads
        .iter()
        .copied()
        .filter(|it| it.kind() != "Pod" || !it.is_any_hook())
}

/// The pod port that the target's port leads to in `workload`.
pub(super) fn served_port(target: &Target, workload: &Object) -> Option<u16> {
    target
        .service?
        .port(target.address.port)?
        .target_in(workload)
}

/// The entries of a workload's containers that declare this port.
pub(super) fn declarations<'w>(
    workload: &'w Object,
    number: u16,
) -> impl Iterator<Item = &'w Value> {
    workload
        .containers()
        .flat_map(|it| it["ports"].items())
        .filter(move |it| it["containerPort"].port() == Some(number))
}

pub(super) fn pod_spec<'w>(workload: &'w Object) -> &'w Value {
    workload.pod().map_or(&Value::Null, |pod| &pod["spec"])
}

/// The value of a flag of a container, as `--flag=value` or as two words.
pub(super) fn flag<'c>(container: &'c Value, name: &str) -> Option<&'c str> {
    words(container).skip_while(|word| *word != name).nth(1)
}

/// A container's command and arguments, with a script that `sh -c` runs taken apart too.
pub(super) fn words(container: &Value) -> impl Iterator<Item = &str> {
    let items = container["command"]
        .items()
        .iter()
        .chain(container["args"].items())
        .map(View::text);
    // An option's value may hold spaces, as a list of hosts does.
    let words = items
        .flat_map(|item| item.split(move |it: char| it.is_whitespace() && !item.starts_with('-')));
    words
        .filter(|word| !["", "\\"].contains(word))
        .flat_map(|word| word.splitn(2, '='))
        .map(|word| word.trim_matches(['"', '\'']))
}

pub(super) fn by_host<'r, 'm>(release: &'r Release<'m>) -> HashMap<String, &'r Target<'m>> {
    release
        .detection
        .targets
        .iter()
        .map(|target| (target.address.dns_name(), target))
        .collect()
}

pub(super) fn pods_roll(old: &Target, new: &Target) -> bool {
    !backends(new).any(|workload| {
        backends(old).any(|it| it.name() == workload.name() && it.pod() == workload.pod())
    })
}
