//! Finds `wait`'s targets. Live objects go through the same detection as a rendered chart.

use std::collections::BTreeSet;

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use tokio::time::Instant;

use super::api::{self, Api, Reply, persist};
use crate::contract::marks::GATE_LABEL;
use crate::contract::spec::{Arrival, ConfigurationKind, Target};
use crate::k8s::manifest::{Address, Manifest, Object, Reading, address_in, entries};
use crate::settings::{NamespacedName, ProbeSettings, ServiceRef, TargetSettings};
use crate::syntax::stream::Source;
use crate::targets::{self, DetectError, SkipReason, probe_target};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DiscoverError {
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error("cannot list {path}: {reply}")]
    List { path: String, reply: Reply },
}

#[derive(Default)]
pub(crate) struct Found {
    pub targets: Vec<Target>,
    pub notes: Vec<String>,
}

pub(crate) struct Search<'a> {
    pub targets: &'a TargetSettings,
    pub probe: &'a ProbeSettings,
    /// The namespace of a Service whose own is not given.
    pub namespace: &'a str,
}

impl Search<'_> {
    pub(crate) fn in_files(&self, sources: &[Source]) -> Result<Found, DiscoverError> {
        let manifest = Manifest::load(
            sources,
            Reading::Only(&targets::NEEDS),
            self.targets.namespace.as_deref(),
        );
        let manifest = manifest.map_err(DetectError::from)?;
        self.among(&manifest, self.targets, Scope::Files)
    }

    /// Finds the Services that the settings name and, with `all`, every Service that the cluster dials.
    pub(crate) async fn in_cluster(
        &self,
        api: &Api,
        all: bool,
        deadline: Instant,
    ) -> Result<Found, DiscoverError> {
        let address = |given: &ServiceRef| Address {
            namespace: given
                .service
                .namespace
                .clone()
                .unwrap_or(self.namespace.to_owned()),
            service: given.service.name.clone(),
            port: given.port,
        };
        let named: BTreeSet<_> = self.targets.services.iter().map(address).collect();
        let mut wanted = named.clone();

        let mut live = Live {
            api,
            deadline,
            objects: Vec::new(),
            notes: Vec::new(),
        };
        for kind in ConfigurationKind::ALL {
            let demand = if all {
                Demand::Required
            } else if kind.is_admission() {
                Demand::IfAllowed
            } else {
                Demand::Optional
            };
            let listed = live
                .list(
                    kind.url(),
                    &format!("{}/v1", kind.group()),
                    kind.kind(),
                    demand,
                )
                .await?;

            if all {
                // A gate's own canary configurations dial Services too, and do not count.
                let of_charts = listed.iter().filter(|configuration| {
                    configuration["metadata"]["labels"][GATE_LABEL].is_null()
                });
                let dialled = of_charts
                    .flat_map(|configuration| entries(configuration, kind))
                    .filter_map(|(_, client, _)| address_in(client));
                wanted.extend(dialled);
            }
        }

        let namespaces: BTreeSet<_> = wanted.iter().map(|address| &address.namespace).collect();
        for namespace in namespaces {
            live.list_all::<Service>(namespace).await?;
            live.list_all::<Deployment>(namespace).await?;
            live.list_all::<StatefulSet>(namespace).await?;
            live.list_all::<DaemonSet>(namespace).await?;
        }

        let cluster = Source {
            name: "the cluster".to_owned(),
            text: String::new(),
        };
        let manifest = Manifest::of_values(live.objects, &cluster);

        // In a cluster, a dialled Service that is missing is a fault and not another release's.
        let is_missing = |address: &Address| {
            manifest
                .find("", "Service", &address.namespace, &address.service)
                .is_none()
        };
        let services = wanted
            .iter()
            .filter(|address| named.contains(address) || is_missing(address))
            .map(|address| ServiceRef {
                service: NamespacedName {
                    namespace: Some(address.namespace.clone()),
                    name: address.service.clone(),
                },
                port: address.port,
            });
        let settings = TargetSettings {
            services: services.collect(),
            ..self.targets.clone()
        };

        let found = self.among(&manifest, &settings, Scope::Live(&wanted))?;
        Ok(Found {
            notes: [live.notes, found.notes].concat(),
            ..found
        })
    }

    fn among(
        &self,
        manifest: &Manifest,
        settings: &TargetSettings,
        scope: Scope,
    ) -> Result<Found, DiscoverError> {
        let is_wanted = |address: &Address| match scope {
            Scope::Files => true,
            Scope::Live(wanted) => wanted.contains(address),
        };
        // A file that asks for no pod means it. In a cluster, nothing says why the pods are gone.
        let is_needed = |address: &Address| {
            let is_live = matches!(scope, Scope::Live(_));
            self.probe.strict
                || is_named(address, settings)
                || is_live && blocks_requests(address, manifest)
        };
        let hints = targets::Hints::in_namespace(self.namespace);
        let detection = targets::detect_with(manifest, settings, hints)?;

        let mut found = Found::default();
        for target in &detection.targets {
            if is_wanted(&target.address) {
                let probed = probe_target(target, self.probe, |_, _| Arrival::Certain);
                found.targets.push(probed);
            }
        }

        for skip in &detection.skipped {
            match skip.subject.address() {
                Some(address) if !is_wanted(address) => {}
                // A webhook that is asked for and has no pod does not work. So it is probed until
                // a pod comes or the time is up.
                Some(address) if skip.reason == SkipReason::ScaledToZero && is_needed(address) => {
                    found.notes.push(format!("{address}: {}", skip.reason));
                    found.targets.push(without_pods(address, manifest));
                }
                _ => {
                    let note = format!("not waiting for {}: {}", skip.subject, skip.reason);
                    found.notes.push(note);
                }
            }
        }
        Ok(found)
    }
}

/// Where the objects come from.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Files,
    /// Of all that the cluster has, only these Services are asked for.
    Live(&'a BTreeSet<Address>),
}

fn is_named(address: &Address, settings: &TargetSettings) -> bool {
    let mut named = settings.services.iter();
    named.any(|named| named.service.covers(address) && named.port == address.port)
}

/// Whether some request fails for as long as this Service has no pod.
fn blocks_requests(address: &Address, manifest: &Manifest) -> bool {
    let mut dials = manifest.objects().flat_map(Object::dials);
    dials.any(|dial| {
        dial.address().as_ref() == Some(address) && dial.fails_closed() && !dial.is_dormant()
    })
}

fn without_pods(address: &Address, manifest: &Manifest) -> Target {
    let service = manifest.find("", "Service", &address.namespace, &address.service);
    let port_name = service.and_then(|service| service.port(address.port)?.name());
    Target {
        namespace: address.namespace.clone(),
        service: address.service.clone(),
        port: address.port,
        port_name: port_name.map(str::to_owned),
        ..Target::default()
    }
}

/// What it means when a list cannot be had.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Required,
    /// A caller without the right does without it.
    IfAllowed,
    /// It is asked for once, and any failure is only a note.
    Optional,
}

/// The objects that have been listed so far.
struct Live<'a> {
    api: &'a Api,
    deadline: Instant,
    objects: Vec<Value>,
    notes: Vec<String>,
}

impl Live<'_> {
    async fn list_all<R: Resource>(&mut self, namespace: &str) -> Result<&[Value], DiscoverError> {
        self.list(
            api::all::<R>(namespace),
            R::API_VERSION,
            R::KIND,
            Demand::IfAllowed,
        )
        .await
    }

    /// Adds the objects at `path`, and returns them.
    async fn list(
        &mut self,
        path: String,
        api_version: &str,
        kind: &str,
        demand: Demand,
    ) -> Result<&[Value], DiscoverError> {
        let deadline = if demand == Demand::Optional {
            Instant::now()
        } else {
            self.deadline
        };
        let items = match (persist(deadline, || self.api.list(&path)).await, demand) {
            (Ok(items), _) => items,
            (Err(reply), Demand::IfAllowed | Demand::Optional) if reply.code() == Some(403) => {
                Vec::new()
            }
            (Err(reply), Demand::Optional) => {
                self.notes.push(format!(
                    "cannot list {path}, so no {kind} is checked: {reply}"
                ));
                Vec::new()
            }
            (Err(reply), _) => return Err(DiscoverError::List { path, reply }),
        };
        let start = self.objects.len();
        self.objects.extend(api::typed(items, api_version, kind));
        Ok(&self.objects[start..])
    }
}
