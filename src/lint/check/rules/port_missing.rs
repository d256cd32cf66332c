//! The Service has no such port, or its named target port is on no container.

use crate::lint::check::Release;
use crate::lint::check::workloads::containers_path;
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.targets().flat_map(in_target).collect()
}

fn in_target<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let (service, number) = (target.service?, target.address.port);
    let finding =
        |message| Finding::new(RuleId::PortMissing, Severity::Error, service, path!["spec", "ports"], message);
    let Some(port) = service.port(number) else {
        let finding = finding(format!("{service} has no TCP port {number}, which the apiserver dials"));
        return Some(match target.dials.first() {
            Some((dial, _)) => {
                finding.see(dial.object, dial.path_to(&["service", "port"]), "dialled here; the default port is 443")
            }
            None => finding,
        });
    };
    let workload = target
        .workloads
        .first()
        .filter(|_| target.workloads.iter().all(|workload| port.target_in(workload).is_none()))?;
    let message = format!(
        "port {number} of {service} leads to the port named {}, which no container of {workload} has",
        port.target_name()?
    );
    Some(finding(message).see(workload, containers_path(workload), "the containers"))
}
