//! The pods behind a target, as its EndpointSlices show them.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::cluster::api::Reply;
use crate::contract::spec::Target;
use crate::k8s::pki::Certificates;
use crate::syntax::json::View;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub pod: String,
    pub address: String,
    pub port: u16,
}

/// How a direct connection to one pod went.
#[derive(Clone, Debug)]
pub(crate) enum Visit {
    /// `answer` is to the one request that the visit made.
    Served {
        chain: Certificates,
        answer: Option<Reply>,
    },
    Refused,
    Blocked(String),
}

/// The ready pods behind the target. A pod that is in two slices gets the address from the first.
pub(crate) fn ready_endpoints(target: &Target, slices: &[Value]) -> Vec<Endpoint> {
    let mut found: Vec<Endpoint> = Vec::new();
    for slice in slices {
        let Some(port) = port_in(slice, target) else {
            continue;
        };
        for endpoint in slice["endpoints"].items() {
            let address = endpoint["addresses"][0].text();
            let pod = endpoint["targetRef"]["name"].nonempty().unwrap_or(address);
            // A dual-stack Service lists each pod once for each family.
            let is_new = found.iter().all(|known| known.pod != pod);
            if is_new && endpoint["conditions"]["ready"] != false {
                found.push(Endpoint {
                    pod: pod.to_owned(),
                    address: address.to_owned(),
                    port,
                });
            }
        }
    }

    found.sort_by(|a, b| a.pod.cmp(&b.pod));
    found
}

fn port_in(slice: &Value, target: &Target) -> Option<u16> {
    let port = match slice["ports"].items() {
        // A Service that did not exist when the wait began has left no port name in the target.
        [only] if target.port_name.is_none() => only,
        ports => ports
            .iter()
            .find(|port| port["name"].nonempty() == target.port_name.as_deref())?,
    };
    port["port"].port()
}

/// When a pod last joined or left the Service. After a rollout, that is the rollout's end.
pub(crate) fn last_change(slices: &[Value]) -> Option<Timestamp> {
    slices
        .iter()
        .flat_map(|slice| slice["metadata"]["managedFields"].items())
        .filter_map(|write| write["time"].text().parse().ok())
        .max()
}
