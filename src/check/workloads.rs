//! What the rules about a target's pods share.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::manifest::{Object, View};
use crate::syntax::yaml::{Step, path};
use crate::targets::Target;

pub(super) fn containers_path(workload: &Object) -> Vec<Step<'static>> {
    match workload.kind() {
        "Pod" => path!["spec", "containers"],
        _ => path!["spec", "template", "spec", "containers"],
    }
}

/// The workloads that answer a target's calls. A Pod that is a hook runs to its end, and is then no
/// endpoint.
pub(super) fn backends<'t, 'm>(
    target: &'t Target<'m>,
) -> impl Iterator<Item = &'m Object<'m>> + 't {
    let workloads = target.workloads.iter().copied();
    workloads.filter(|workload| workload.kind() != "Pod" || !workload.is_any_hook())
}

/// The pod port that the target's port leads to in `workload`.
pub(super) fn served_port(target: &Target, workload: &Object) -> Option<u16> {
    let port = target.service?.port(target.address.port)?;
    port.target_in(workload)
}

/// The entries of a workload's containers that declare this port.
pub(super) fn declarations<'w>(
    workload: &'w Object,
    number: u16,
) -> impl Iterator<Item = &'w Value> {
    let ports = workload.declared_ports();
    ports.filter(move |port| port["containerPort"].port() == Some(number))
}

pub(super) fn declares(workload: &Object, number: u16) -> bool {
    declarations(workload, number).next().is_some()
}

pub(super) fn uses_host_network(workload: &Object) -> bool {
    workload.pod_spec()["hostNetwork"].is_true()
}

/// The names of the Secrets that the target's pods mount.
pub(super) fn mounted_secrets<'m>(target: &Target<'m>) -> BTreeSet<&'m str> {
    target
        .workloads
        .iter()
        .flat_map(|workload| workload.mounted_secrets())
        .map(|secret| secret.name)
        .collect()
}

/// Whether the upgrade from `old` to `new` replaces the pods of every workload.
pub(super) fn pods_roll(old: &Target, new: &Target) -> bool {
    let is_unchanged = |workload: &Object| {
        backends(old)
            .any(|before| before.name() == workload.name() && before.pod() == workload.pod())
    };
    !backends(new).any(is_unchanged)
}

/// The value of a flag of a container, as `--flag=value` or as two words.
pub(super) fn flag<'c>(container: &'c Value, name: &str) -> Option<&'c str> {
    words(container).skip_while(|word| *word != name).nth(1)
}

pub(super) fn has_word(container: &Value, wanted: &str) -> bool {
    words(container).any(|word| word == wanted)
}

/// A container's command, and then its arguments.
pub(super) fn command_line(container: &Value) -> impl Iterator<Item = &Value> {
    let arguments = container["args"].items();
    container["command"].items().iter().chain(arguments)
}

/// The words of a container's command line. A script that `sh -c` runs is taken apart too, and so is
/// `--flag=value`.
fn words(container: &Value) -> impl Iterator<Item = &str> {
    command_line(container)
        .map(View::text)
        .flat_map(|item| {
            // An option's value may hold spaces, as a list of hosts does.
            let is_option = item.starts_with('-');
            item.split(move |character: char| character.is_whitespace() && !is_option)
        })
        .filter(|word| !matches!(*word, "" | "\\"))
        .flat_map(|word| word.splitn(2, '='))
        .map(|word| word.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_is_found_however_it_is_written() {
        for container in [
            json!({"args": ["--host=a"]}),
            json!({"command": ["run", "--host"], "args": ["a"]}),
            json!({"command": ["sh", "-c", "run \\\n  --host 'a' --other b"]}),
        ] {
            assert_eq!(flag(&container, "--host"), Some("a"), "{container}");
        }

        let listing = json!({"args": ["--hosts=b", "--host=a, b"]});
        assert_eq!(flag(&listing, "--host"), Some("a, b"));
    }
}
