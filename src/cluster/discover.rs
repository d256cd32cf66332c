//! Finds `wait`'s targets. Live objects go through the same detection as a rendered chart.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::api::{self, Api};
use crate::contract::spec::{Arrival, ConfigurationKind, Target};
use crate::k8s::manifest::{Address, Depth, Manifest, Object};
use crate::settings::{Config, NamespacedName, ServiceRef};
use crate::syntax::stream::Source;
use crate::system::files;
use crate::targets::detect_or_assume;
use crate::targets::probe_target;

/// `fallback` is the namespace for a Service whose own the stream does not show.
pub fn in_files(sources: &[Source], config: &Config, fallback: &str) -> Result<Vec<Target>> {
    let manifest = Manifest::read(sources, Depth::Gate, config.namespace.as_deref())?;
    targets(&manifest, config, fallback, |_| true)
}

fn targets(
    manifest: &Manifest,
    config: &Config,
    fallback: &str,
    is_wanted: impl Fn(&Address) -> bool,
) -> Result<Vec<Target>> {
    let detection = detect_or_assume(manifest, config, Some(fallback))?;
    for skip in &detection.skipped {
        if skip.subject.address().is_none_or(&is_wanted) {
            files::tell(&format!("not waiting for {}: {}", skip.subject, skip.reason));
        }
    }
    let wanted = detection.targets.iter().filter(|target| is_wanted(&target.address));
    Ok(wanted.map(|target| probe_target(target, config, |_, _| Arrival::Certain)).collect())
}

pub struct Cluster<'a> {
    pub api: &'a Api,
    pub deadline: Instant,
}

impl Cluster<'_> {
    /// The Services that `config` names and, with `all`, every Service that the cluster dials.
    pub async fn targets(&self, config: &Config, all: bool, namespace: &str) -> Result<Vec<Target>> {
        let address = |it: &ServiceRef| Address {
            namespace: it.service.namespace.clone().unwrap_or(namespace.to_owned()),
            service: it.service.name.clone(),
            port: it.port,
        };
        let named: BTreeSet<_> = config.services.iter().map(address).collect();
        let mut sources = Vec::new();
        for kind in ConfigurationKind::ALL {
            sources.extend(
                self.list(&api::configurations(kind), &format!("{}/v1", kind.group()), kind.kind(), all).await?,
            );
        }
        let mut wanted = named.clone();
        if all {
            let configurations = Manifest::read(&sources, Depth::Gate, None)?;
            wanted.extend(configurations.objects().flat_map(Object::dials).filter_map(|dial| dial.address()));
        }
        for namespace in wanted.iter().map(|address| &address.namespace).collect::<BTreeSet<_>>() {
            sources.extend(self.list(&api::collection("api/v1", namespace, "services"), "v1", "Service", false).await?);
            for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
                let path = api::collection("apis/apps/v1", namespace, &format!("{}s", kind.to_lowercase()));
                sources.extend(self.list(&path, "apps/v1", kind, false).await?);
            }
        }
        let manifest = Manifest::read(&sources, Depth::Gate, None)?;
        // In a cluster, a dialled Service that is missing is a fault and not another release's.
        let demanded = wanted
            .iter()
            .filter(|it| named.contains(it) || manifest.find("", "Service", &it.namespace, &it.service).is_none());
        let services = demanded.map(|it| ServiceRef {
            service: NamespacedName { namespace: Some(it.namespace.clone()), name: it.service.clone() },
            port: it.port,
        });
        targets(&manifest, &Config { services: services.collect(), ..config.clone() }, namespace, |address| {
            wanted.contains(address)
        })
    }

    /// A list that the caller may not read is empty, unless it `is_needed`.
    async fn list(&self, path: &str, api_version: &str, kind: &str, is_needed: bool) -> Result<Vec<Source>> {
        let items = loop {
            match self.api.list(path).await {
                Ok(items) => break items,
                Err(reply) if reply.is_transient() && Instant::now() < self.deadline => {
                    sleep(Duration::from_millis(500)).await
                }
                Err(reply) if reply.code() == Some(403) && !is_needed => break Vec::new(),
                Err(reply) => bail!("cannot list {path}: {reply}"),
            }
        };
        let source = |mut item: Value| {
            item["apiVersion"] = api_version.into();
            item["kind"] = kind.into();
            Source { name: path.to_owned(), text: item.to_string() }
        };
        Ok(items.into_iter().filter(Value::is_object).map(source).collect())
    }
}
