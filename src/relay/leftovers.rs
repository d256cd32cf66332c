//! Live configurations that dial a Service which does not exist, in the words of `check --cluster`.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::context::Context;
use super::definitions;
use super::plan::Contents;
use super::terminating::is_terminating;
use crate::check::live::{Cluster, Kubectl};
use crate::cluster::api::{self, Api};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::admission::{self, Catalog, Match, Request, Resource};
use crate::k8s::manifest::{Address, GATE_LABEL, Manifest, View, address_in, entries};
use crate::settings::rule::RuleId;
use crate::syntax::stream::Source;
use crate::syntax::text::one_line;
use crate::syntax::url::url_segment;

/// A Service's namespace and name.
pub(super) type ServiceName = (String, String);

/// One configuration as the cluster has it.
pub(super) struct Configuration {
    pub kind: ConfigurationKind,
    pub object: Value,
}

impl Configuration {
    pub(super) fn name(&self) -> &str {
        self.object["metadata"]["name"].text()
    }

    /// Each entry that dials a Service, with that Service.
    pub(super) fn dials(&self) -> impl Iterator<Item = (&Value, Address)> {
        let entries = entries(&self.object, self.kind).into_iter();
        entries.filter_map(|(entry, client, _)| Some((entry, address_in(client)?)))
    }

    pub(super) fn is_part_of(&self, contents: &Contents) -> bool {
        let mut items = contents.items.iter();
        items.any(|item| item.kind == self.kind.kind() && item.name == self.name())
    }
}

/// The live configurations of these kinds, but for gates' canaries. A user who may not list them sees none.
async fn list(api: &Api, kinds: impl Iterator<Item = ConfigurationKind>) -> Vec<Configuration> {
    let lists = join_all(kinds.map(async |kind| {
        let objects = match kind {
            ConfigurationKind::CustomResourceDefinition => definitions::with_conversion(api).await,
            _ => api.list(&kind.url()).await.unwrap_or_default(),
        };

        let api_version = format!("{}/v1", kind.group());
        api::typed(objects, &api_version, kind.kind())
            .filter(|object| object["metadata"]["labels"][GATE_LABEL].is_null())
            .filter(|object| !is_terminating(object))
            .map(|object| Configuration { kind, object })
            .collect::<Vec<_>>()
    }));
    lists.await.into_iter().flatten().collect()
}

pub(super) async fn admission_configurations(api: &Api) -> Vec<Configuration> {
    let kinds = ConfigurationKind::ALL.into_iter();
    list(api, kinds.filter(|kind| kind.is_admission())).await
}

pub(super) fn service_path(address: &Address) -> String {
    let all = api::all::<Service>(&address.namespace);
    format!("{all}/{}", url_segment(&address.service))
}

/// Of the `live` configurations, those that will surely refuse the release's objects or kinds.
///
/// Such a one fails closed and dials a missing Service, and the release brings neither it nor that
/// Service. `kinds` has the names of the release's CRDs.
pub(super) async fn dead<'a>(
    context: &Context,
    live: &'a [Configuration],
    manifest: &Manifest<'_>,
    contents: &Contents,
    kinds: &BTreeSet<String>,
) -> Vec<&'a Configuration> {
    let catalog = Catalog::new(manifest.objects());
    let namespace = manifest.namespace.as_deref();
    let objects = manifest.objects().filter(|object| object.is_installed());

    let mut requests: Vec<_> = objects
        .map(|object| catalog.creation(&object.value, namespace))
        .collect();
    for name in kinds.iter().filter(|name| is_named_by_a_rule(name, live)) {
        let live = context.api.get(&definitions::path(name)).await.object();
        requests.extend(live.map(|definition| creation_of_kind(&definition["spec"], namespace)));
    }

    let is_in_the_way = |entry: &Value, address: &Address| {
        let mut skipped = context.settings.targets.skip.iter();
        entry["failurePolicy"] != "Ignore"
            && !contents.has_service(&address.namespace, &address.service)
            && !skipped.any(|skip| skip.covers(address))
            && requests
                .iter()
                .any(|request| admission::intercepts(entry, request) == Match::Yes)
    };
    let is_dead = async |configuration: &Configuration| {
        let suspects = configuration
            .dials()
            .filter(|(entry, address)| is_in_the_way(entry, address));
        let paths: BTreeSet<_> = suspects
            .map(|(_, address)| service_path(&address))
            .collect();

        let replies = join_all(paths.iter().map(|path| context.api.get(path))).await;
        replies.iter().any(|reply| reply.code() == Some(404))
    };

    let others = live
        .iter()
        .filter(|configuration| !configuration.is_part_of(contents));
    let verdicts =
        others.map(async |configuration| is_dead(configuration).await.then_some(configuration));
    join_all(verdicts).await.into_iter().flatten().collect()
}

/// Reading a CRD is costly, and worth it only where some webhook names its group.
fn is_named_by_a_rule(name: &str, live: &[Configuration]) -> bool {
    let (_plural, group) = name.split_once('.').unwrap_or_default();

    live.iter()
        .flat_map(Configuration::dials)
        .flat_map(|(entry, _)| entry["rules"].items())
        .any(|rule| rule["apiGroups"].has_item(group))
}

/// The creation of any object of the CRD that has this `spec`.
fn creation_of_kind<'a>(spec: &Value, namespace: Option<&'a str>) -> Request<'a> {
    let versions = spec["versions"].items().iter();
    let versions: Vec<_> = versions
        .filter_map(|version| version["name"].scalar())
        .collect();

    Request {
        operation: "CREATE",
        resource: Resource {
            group: spec["group"].text().to_owned(),
            version: versions.first().cloned().unwrap_or_default(),
            plural: spec["names"]["plural"].text().to_owned(),
            namespaced: Some(spec["scope"] != "Cluster"),
            versions: Some(versions),
        },
        subresource: "",
        namespace,
        namespace_labels: None,
        labels: Default::default(),
    }
}

/// Tells the user of everything that dials one of these Services, as far as they are missing.
pub(super) async fn tell_of_services(context: &Context, services: &BTreeSet<ServiceName>) {
    if services.is_empty() {
        return;
    }

    let live = list(&context.api, ConfigurationKind::ALL.into_iter()).await;
    let dials_one = |configuration: &&Configuration| {
        let mut dials = configuration.dials();
        dials.any(|(_, address)| services.contains(&(address.namespace, address.service)))
    };
    tell(context, &Vec::from_iter(live.iter().filter(dials_one))).await;
}

/// Prints what each of `configurations` blocks for want of its Service, and the command that mends it.
pub(super) async fn tell(context: &Context, configurations: &[&Configuration]) {
    let addresses: BTreeSet<_> = configurations
        .iter()
        .flat_map(|configuration| configuration.dials())
        .map(|(_, address)| address)
        .collect();

    let mut objects = Vec::from_iter(configurations.iter().map(|found| found.object.clone()));
    let mut seen = HashSet::new();
    for address in addresses {
        let reply = context.api.get(&service_path(&address)).await;
        if reply.code() == Some(404) {
            seen.insert(("Service", address.namespace));
        }
        objects.extend(reply.object());
    }

    let source = Source {
        name: "the cluster".to_owned(),
        text: String::new(),
    };
    let cluster = Cluster {
        manifest: &Manifest::of_values(objects, &source),
        seen: &seen,
        operators: None,
        kubectl: &Kubectl {
            flags: context.kubectl_flags.clone(),
        },
        now: Timestamp::now().as_second(),
    };

    let findings = cluster.findings(&context.settings.targets, &context.settings.lint);
    for finding in findings {
        if finding.rule == RuleId::ServiceMissing {
            let remedy = finding.remedy.unwrap_or_default().replace('\n', "\n    ");
            context.account(&format!("{}\n  {remedy}", one_line(&finding.message)));
        }
    }
}
