//! Finds `wait`'s targets. Live objects go through the same detection as a rendered chart.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use tokio::time::Instant;

use super::api::{self, Api, Reply, persist};
use crate::contract::marks::GATE_LABEL;
use crate::contract::spec::{Arrival, ConfigurationKind, Target};
use crate::k8s::manifest::{Address, Manifest, Reading, address_in, entries};
use crate::settings::{NamespacedName, ProbeSettings, ServiceRef, TargetSettings};
use crate::syntax::stream::Source;
use crate::targets::{self, DetectError, SCALED_TO_ZERO, probe_target};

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
    /// The places of the targets that are only inferred.
    pub inferred: BTreeSet<usize>,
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
        self.among(&manifest.map_err(DetectError::from)?, self.targets, |_| {
            true
        })
    }

    /// Finds the Services that the settings name and, with `all`, every Service that the cluster dials.
    pub(crate) async fn in_cluster(
        &self,
        api: &Api,
        all: bool,
        deadline: Instant,
    ) -> Result<Found, DiscoverError> {
        let address = |it: &ServiceRef| Address {
            namespace: it
                .service
                .namespace
                .clone()
                .unwrap_or(self.namespace.to_owned()),
            service: it.service.name.clone(),
            port: it.port,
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
            let demand = match () {
                () if all => Demand::Required,
                () if kind.is_admission() => Demand::IfAllowed,
                () => Demand::Optional,
            };
            let listed = live
                .list(
                    api::configurations(kind),
                    &format!("{}/v1", kind.group()),
                    kind.kind(),
                    demand,
                )
                .await?;
            let of_charts = listed
                .iter()
                .filter(|it| all && it["metadata"]["labels"][GATE_LABEL].is_null());
            wanted.extend(
                of_charts
                    .flat_map(|it| entries(it, kind))
                    .filter_map(|(_, client, _)| address_in(client)),
            );
        }
        for namespace in wanted
            .iter()
            .map(|address| &address.namespace)
            .collect::<BTreeSet<_>>()
        {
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
        let is_missing = |it: &Address| {
            manifest
                .find("", "Service", &it.namespace, &it.service)
                .is_none()
        };
        let services = wanted
            .iter()
            .filter(|it| named.contains(it) || is_missing(it))
            .map(|it| ServiceRef {
                service: NamespacedName {
                    namespace: Some(it.namespace.clone()),
                    name: it.service.clone(),
                },
                port: it.port,
            });
        let settings = TargetSettings {
            services: services.collect(),
            ..self.targets.clone()
        };
        let found = self.among(&manifest, &settings, |address| wanted.contains(address))?;
        Ok(Found {
            notes: [live.notes, found.notes].concat(),
            ..found
        })
    }

    /// Waits until the cluster's configurations dial the inferred targets, which are then as good as declared.
    pub(crate) async fn confirm(
        &self,
        api: &Api,
        found: &mut Found,
        until: Instant,
    ) -> Result<(), DiscoverError> {
        while !found.inferred.is_empty() {
            let named = found
                .inferred
                .iter()
                .map(|&place| &found.targets[place])
                .map(|it| ServiceRef {
                    service: NamespacedName {
                        namespace: Some(it.namespace.clone()),
                        name: it.service.clone(),
                    },
                    port: it.port,
                });
            let targets = &TargetSettings {
                services: named.collect(),
                known_operators: Vec::new(),
                ..self.targets.clone()
            };
            let live = Search { targets, ..*self }
                .in_cluster(api, false, until)
                .await?;
            for dialled in live
                .targets
                .into_iter()
                .filter(|it| !it.configurations.is_empty())
            {
                if let Some(place) = found
                    .targets
                    .iter()
                    .position(|it| it.to_string() == dialled.to_string())
                {
                    found.targets[place] = Target {
                        workloads: found.targets[place].workloads.clone(),
                        ..dialled
                    };
                    found.inferred.remove(&place);
                }
            }
            let any =
                api::configurations(ConfigurationKind::ValidatingWebhookConfiguration) + "?limit=1";
            if found.inferred.is_empty()
                || Instant::now() >= until
                || api.get(&any).await.code() == Some(403)
            {
                break;
            }
            // Each look lists every CRD.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        Ok(())
    }

    fn among(
        &self,
        manifest: &Manifest,
        settings: &TargetSettings,
        is_wanted: impl Fn(&Address) -> bool,
    ) -> Result<Found, DiscoverError> {
        let detection = targets::detect_or_assume(manifest, settings, Some(self.namespace))?;
        let wanted: Vec<_> = detection
            .targets
            .iter()
            .filter(|target| is_wanted(&target.address))
            .collect();
        let targets = wanted
            .iter()
            .map(|target| probe_target(target, self.probe, |_, _| Arrival::Certain))
            .collect();
        let inferred = (0..wanted.len())
            .filter(|&place| wanted[place].is_inferred())
            .collect();
        let mut found = Found {
            targets,
            inferred,
            notes: Vec::new(),
        };
        for skip in detection
            .skipped
            .iter()
            .filter(|skip| skip.subject.address().is_none_or(&is_wanted))
        {
            match skip
                .subject
                .address()
                .filter(|_| self.probe.strict && skip.reason == SCALED_TO_ZERO)
                .cloned()
            {
                // A webhook with no pod does not work, so it is probed until one comes or the time is up.
                Some(Address {
                    namespace,
                    service,
                    port,
                }) => {
                    found.notes.push(format!(
                        "{}: {}, which --strict does not accept",
                        skip.subject, skip.reason
                    ));
                    let live = manifest.find("", "Service", &namespace, &service);
                    let port_name = live.and_then(|it| it.port(port)?.name()).map(str::to_owned);
                    found.targets.push(Target {
                        namespace,
                        service,
                        port,
                        port_name,
                        ..Target::default()
                    });
                }
                None => found
                    .notes
                    .push(format!("not waiting for {}: {}", skip.subject, skip.reason)),
            }
        }
        Ok(found)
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
