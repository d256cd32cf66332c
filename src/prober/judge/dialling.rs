//! Who dials a target now, on which paths and with which caBundle.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{absent, unseen};
use crate::cluster::api::Reply;
use crate::contract::canary::NAME_SUFFIX;
use crate::contract::cause::Cause;
use crate::contract::spec::{Arrival, Configuration, ConfigurationKind, Target};
use crate::k8s::manifest::{address_in, entries};
use crate::prober::Vantage;
use crate::prober::verdict::Verdict;
use crate::syntax::json::View;

/// One entry of a live configuration that dials the target.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// What a message calls its caBundle.
    pub subject: String,
    pub kind: ConfigurationKind,
    pub arrival: Arrival,
    /// This is `None` where no review is ever sent to a path.
    pub path: Option<String>,
    /// It is in base64, as the configuration has it.
    pub ca_bundle: String,
    pub skips_verification: bool,
}

/// What the apiserver has answered about configurations.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    pub named: Vec<(Configuration, Result<Value, Reply>)>,
    pub listed: Vec<(ConfigurationKind, Result<Vec<Value>, Reply>)>,
    /// The gate's own configurations, which hold its twins.
    pub own: Vec<Value>,
}

#[derive(Debug, Default)]
pub(crate) struct Dialling {
    pub entries: Vec<Entry>,
    /// The live caBundle of each of our own entries, by the entry's name.
    pub twin_bundles: HashMap<String, String>,
    /// What is wrong with the configurations themselves, whatever the certificate.
    pub problems: Vec<Verdict>,
}

impl Dialling {
    pub(crate) fn new(target: &Target, readings: &Readings, vantage: Vantage) -> Self {
        let mut dialling = Self::default();
        for object in &readings.own {
            let kind = ConfigurationKind::ValidatingWebhookConfiguration;
            dialling.add_entries(target, kind, Arrival::Later, object);
        }
        for (configuration, live) in &readings.named {
            if let Ok(object) = live {
                dialling.add_named(target, configuration, object);
            }
        }
        for (kind, list) in &readings.listed {
            match list {
                Ok(objects) => dialling.add_listed(target, *kind, objects),
                Err(reply) => dialling
                    .problems
                    .push(unseen(kind.plural(), reply, vantage)),
            }
        }

        for (configuration, live) in &readings.named {
            if let Err(reply) = live {
                dialling.add_unread(target, configuration, reply, vantage);
            }
        }
        dialling
    }

    /// The paths that must have a handler.
    pub(crate) fn paths(&self, target: &Target) -> Vec<String> {
        if self.entries.is_empty() || !target.follows_paths {
            return target.paths.clone();
        }
        let paths = self.entries.iter().filter_map(|entry| entry.path.clone());
        BTreeSet::from_iter(paths).into_iter().collect()
    }

    pub(crate) fn entry_for(&self, path: &str) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.path.as_deref() == Some(path))
    }

    /// Whether an injector has yet to give one of the target's twins its CA.
    pub(crate) fn has_empty_twin(&self, target: &Target) -> bool {
        target.twins.iter().any(|twin| {
            let bundle = self.twin_bundles.get(&twin.call.webhook);
            bundle.is_some_and(String::is_empty)
        })
    }

    fn add_named(&mut self, target: &Target, configuration: &Configuration, object: &Value) {
        let name = full_name(configuration);
        let known = self.entries.len();
        self.add_entries(target, configuration.kind, configuration.arrival, object);
        if self.entries.len() == known && target.listed.is_none() {
            self.problems
                .push(Cause::NotDialled.seen(format!("{name} no longer dials it")));
        }

        if configuration.kind == ConfigurationKind::APIService {
            let mut conditions = object["status"]["conditions"].items().iter();
            let available = conditions.find(|condition| condition["type"] == "Available");
            let available = available.unwrap_or(&Value::Null);
            if available["status"] != "True" {
                let text = format!("{name} is not Available: {}", available["message"].text());
                self.problems
                    .push(absent(configuration.arrival, Cause::Unavailable, text));
            }
        }
    }

    fn add_listed(&mut self, target: &Target, kind: ConfigurationKind, objects: &[Value]) {
        for object in objects {
            let is_named = target
                .configurations
                .iter()
                .any(|named| named.kind == kind && object["metadata"]["name"] == named.name);
            // A CRD with one version is never converted.
            let is_dormant = object["spec"]["versions"].items().len() == 1;
            if !is_named && !is_dormant {
                self.add_entries(target, kind, target.listed.unwrap_or_default(), object);
            }
        }
    }

    fn add_unread(
        &mut self,
        target: &Target,
        configuration: &Configuration,
        reply: &Reply,
        vantage: Vantage,
    ) {
        let name = full_name(configuration);
        if reply.code() != Some(404) {
            self.problems.push(unseen(&name, reply, vantage));
            return;
        }

        // Where all configurations are listed, one of another name may have taken its place.
        let is_replaced = target.listed.is_some()
            && !self.entries.is_empty()
            && configuration.arrival == Arrival::Certain;
        if !is_replaced {
            let text = format!("{name} does not exist");
            self.problems.push(absent(
                configuration.arrival,
                Cause::ConfigurationMissing,
                text,
            ));
        }
    }

    fn add_entries(
        &mut self,
        target: &Target,
        kind: ConfigurationKind,
        arrival: Arrival,
        object: &Value,
    ) {
        let object_name = object["metadata"]["name"].text();
        for (entry, client, _) in entries(object, kind) {
            if !dials(client, target) {
                continue;
            }

            let name = entry["name"].nonempty().unwrap_or(object_name);
            let ca_bundle = client["caBundle"].text().to_owned();
            if name.ends_with(NAME_SUFFIX) {
                self.twin_bundles.insert(name.to_owned(), ca_bundle);
                continue;
            }

            let gets_reviews = kind == ConfigurationKind::CustomResourceDefinition
                || !entry["rules"].items().is_empty();
            let path = client["service"]["path"].nonempty().unwrap_or("/");
            self.entries.push(Entry {
                subject: format!("the caBundle of {name} in {}/{object_name}", kind.plural()),
                kind,
                arrival,
                path: gets_reviews.then(|| path.to_owned()),
                ca_bundle,
                skips_verification: client["insecureSkipTLSVerify"] == true,
            });
        }
    }
}

fn full_name(configuration: &Configuration) -> String {
    format!("{}/{}", configuration.kind.plural(), configuration.name)
}

fn dials(client: &Value, target: &Target) -> bool {
    address_in(client).is_some_and(|address| {
        address.namespace == target.namespace
            && address.service == target.service
            && address.port == target.port
    })
}

/// The namespace and name of each Service that a live configuration of any kind dials.
pub(crate) fn dialled_services(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    // The items of a list have no kind. The two kinds of admission configuration read alike.
    let kinds = ConfigurationKind::ALL.into_iter().skip(1);
    kinds
        .flat_map(|kind| entries(object, kind))
        .filter_map(|(_, client, _)| {
            let service = &client["service"];
            service["namespace"].as_str().zip(service["name"].as_str())
        })
}
