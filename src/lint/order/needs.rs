//! What each release needs of the others: webhooks, kinds and databases.

use std::collections::HashMap;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::database::Databases;
use crate::contract::spec::ConfigurationKind;
use crate::flux::fleet::Unit;
use crate::flux::helm_release;
use crate::k8s::admission::{self, Catalog, Match, Request, RuleIndex};
use crate::k8s::manifest::{Address, Dial, Object, View};
use crate::lint::finding::ignores;
use crate::settings::rule::{RuleId, Severity};

#[derive(Debug)]
pub(super) struct Reason<'m> {
    pub object: &'m Object<'m>,
    /// This follows the object's name in a sentence.
    pub text: String,
    pub severity: Severity,
    pub webhook: Option<Address>,
    /// Other releases that would do as well as the provider.
    pub alternatives: Vec<usize>,
}

/// The key is the place of the consumer in the fleet, and that of the provider.
pub(super) type Needs<'m> = IndexMap<(usize, usize), Vec<Reason<'m>>>;

struct Providers<'m> {
    kinds: HashMap<(&'m str, &'m str), Vec<usize>>,
    admission: RuleIndex<'m, (usize, Dial<'m>)>,
    /// Conversion webhooks and APIServices, by API group.
    serving: HashMap<&'m str, Vec<(usize, Dial<'m>)>>,
}

impl<'m> Providers<'m> {
    fn new(releases: &[Unit<'m>]) -> Self {
        let all = || {
            releases
                .iter()
                .enumerate()
                .flat_map(|(index, release)| release.objects().map(move |object| (index, object)))
        };
        let mut kinds: HashMap<_, Vec<_>> = HashMap::new();
        let mut services = HashMap::new();
        for (index, object) in all() {
            if let Some(kind) = object.defined_kind() {
                kinds.entry(kind).or_default().push(index);
            } else if object.is("", "Service") {
                services.insert((releases[index].namespace_of(object), object.name()), index);
            }
        }
        // A webhook works when the release with its Service does, whichever holds the configuration.
        let dials = all()
            .flat_map(|(index, object)| object.dials().into_iter().map(move |dial| (index, dial)))
            .filter_map(|(index, dial)| {
                let address = dial.address()?;
                let own =
                    releases[index].render?.find("", "Service", &address.namespace, &address.service).map(|_| index);
                Some((own.or_else(|| services.get(&(&*address.namespace, &*address.service)).copied())?, dial))
            });
        let (admitting, others): (Vec<_>, Vec<_>) = dials.partition(|(_, dial)| dial.kind.is_admission());
        let mut serving: HashMap<_, Vec<_>> = HashMap::new();
        others
            .into_iter()
            .for_each(|(index, dial)| serving.entry(dial.entry["group"].text()).or_default().push((index, dial)));
        Self {
            kinds,
            admission: RuleIndex::new(admitting.into_iter().map(|(index, dial)| (dial.entry, (index, dial)))),
            serving,
        }
    }

    fn kind_of(&self, object: &'m Object<'m>, consumer: usize) -> Option<(usize, Reason<'m>)> {
        // Flux is there before any HelmRelease is, even where one of them upgrades it.
        let is_flux = object.group().ends_with(helm_release::GROUP.trim_start_matches("helm"));
        let definers = self
            .kinds
            .get(&(object.group(), object.kind()))
            .filter(|definers| !is_flux && !definers.contains(&consumer))?;
        let reason = Reason {
            alternatives: definers[1..].to_vec(),
            ..reason(object, "is of a kind that it defines".to_owned(), Severity::Error, None)
        };
        Some((definers[0], reason))
    }

    fn served(&self, object: &'m Object<'m>) -> impl Iterator<Item = (usize, Reason<'m>)> {
        self.serving.get(object.group()).into_iter().flatten().filter_map(move |(provider, dial)| {
            let is_stored =
                |version: &serde_json::Value| version["name"] == object.version() && version["storage"].is_true();
            let verb = match dial.kind {
                ConfigurationKind::APIService if dial.entry["version"] == object.version() => "served",
                _ if dial.entry["names"]["kind"] == object.kind()
                    && !dial.entry["versions"].items().iter().any(is_stored) =>
                {
                    "converted"
                }
                _ => return None,
            };
            Some((*provider, reason(object, format!("is {verb} by its {dial}"), Severity::Error, Some(dial))))
        })
    }

    fn admitted(
        &self,
        object: &'m Object<'m>,
        request: Request<'m>,
        is_pod: bool,
    ) -> impl Iterator<Item = (usize, Reason<'m>)> {
        self.admission.candidates(&request).filter_map(move |(provider, dial)| {
            let subject = if is_pod { "has pods that" } else { "" };
            let (verb, severity) = match admission::intercepts(dial.entry, &request) {
                Match::No => return None,
                Match::May => ("may be", Severity::Note),
                // A controller tries again to create a pod, so that only takes longer.
                Match::Yes if is_pod => ("are", Severity::Warning),
                Match::Yes => ("is", if dial.fails_closed() { Severity::Error } else { Severity::Warning }),
            };
            let policy = if dial.fails_closed() { "" } else { "fail-open " };
            let text = format!("{subject} {verb} intercepted by its {policy}webhook {}", dial.entry["name"].text());
            Some((*provider, reason(object, text.trim_start().to_owned(), severity, Some(dial))))
        })
    }
}

fn reason<'m>(object: &'m Object<'m>, text: String, severity: Severity, dial: Option<&Dial>) -> Reason<'m> {
    Reason { object, text, severity, webhook: dial.and_then(Dial::address), alternatives: Vec::new() }
}

/// Each pair's reasons come gravest first.
pub(super) fn find<'m>(releases: &[Unit<'m>], catalog: &Catalog<'m>, databases: &Databases<'m>) -> Needs<'m> {
    let providers = Providers::new(releases);
    let of_release = |(consumer, release): (usize, &Unit<'m>)| {
        let objects = release.objects().filter(|object| !ignores(object, RuleId::MissingDependency));
        let reasons = objects.flat_map(|object| {
            let namespace = Some(release.namespace_of(object));
            let pods = catalog.pod_creation(object, namespace).filter(|_| object.kind() != "Pod");
            let used = databases.used_by(object, release).into_iter().map(move |database| {
                (
                    database.release,
                    reason(object, format!("uses its database {}", database.object), Severity::Error, None),
                )
            });
            (providers.admitted(object, catalog.creation(&object.value, namespace), false))
                .chain(pods.map(|request| providers.admitted(object, request, true)).into_iter().flatten())
                .chain(providers.served(object))
                .chain(providers.kind_of(object, consumer))
                .chain(used)
        });
        reasons
            .filter(|(provider, _)| *provider != consumer)
            .map(|(provider, reason)| ((consumer, provider), reason))
            .collect()
    };
    let mut needs = Needs::new();
    for (edge, reason) in releases.par_iter().enumerate().map(of_release).collect::<Vec<Vec<_>>>().into_iter().flatten()
    {
        needs.entry(edge).or_default().push(reason);
    }
    needs.values_mut().for_each(|reasons| reasons.sort_by_key(|reason| std::cmp::Reverse(reason.severity)));
    needs.sort_unstable_keys();
    needs
}
