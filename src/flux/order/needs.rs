//! What each unit needs of the others: webhooks, kinds and databases.

use std::collections::HashMap;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::database::Databases;
use crate::contract::spec::ConfigurationKind;
use crate::flux::model::fleet::{Preinstalled, Unit};
use crate::flux::model::graph::Graph;
use crate::flux::model::helm_release;
use crate::flux::model::waits::{applied, ready};
use crate::k8s::admission::{self, Catalog, Match, Request, RuleIndex};
use crate::k8s::manifest::{Address, Dial, Object, View};
use crate::report::finding::ignores;
use crate::settings::rule::RuleId;

/// What happens to an object that comes before its provider. The later ones are harder to get round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// It rests on a "may" alone.
    Doubtful,
    /// A fail-open webhook lets it in, or a controller tries its pods again.
    Brief,
    /// A fail-closed webhook that is registered but does not work yet refuses it.
    Refused,
    NoDatabase,
    /// The apiserver does not serve its kind.
    NoKind,
}

#[derive(Debug)]
pub(super) struct Reason<'m> {
    pub object: &'m Object<'m>,
    /// This follows the object's name in a sentence.
    pub text: String,
    pub harm: Harm,
    pub webhook: Option<Address>,
    /// Other units that would do as well as the provider.
    pub alternatives: Vec<usize>,
}

impl Reason<'_> {
    pub(super) fn is_sure(&self) -> bool {
        self.harm >= Harm::Refused
    }

    /// The event of `provider` that the object has to wait for. A CRD is of use as soon as it is stored.
    pub(super) fn goal(&self, provider: usize) -> usize {
        if self.harm == Harm::NoKind && self.webhook.is_none() {
            applied(provider)
        } else {
            ready(provider)
        }
    }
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
    fn new(units: &[Unit<'m>]) -> Self {
        let all = || {
            units
                .iter()
                .enumerate()
                .flat_map(|(index, unit)| unit.objects().map(move |object| (index, object)))
        };
        let mut kinds: HashMap<_, Vec<_>> = HashMap::new();
        let mut services = HashMap::new();
        for (index, object) in all() {
            if let Some(kind) = object.defined_kind() {
                kinds.entry(kind).or_default().push(index);
            } else if object.is("", "Service") {
                services.insert((units[index].namespace_of(object), object.name()), index);
            }
        }
        // A webhook works when the unit with its Service does, whichever holds the configuration.
        let dials = all()
            .flat_map(|(index, object)| object.dials().into_iter().map(move |dial| (index, dial)))
            .filter_map(|(index, dial)| {
                let address = dial.address()?;
                let own = units[index]
                    .render?
                    .find("", "Service", &address.namespace, &address.service)
                    .map(|_| index);
                Some((
                    own.or_else(|| {
                        services
                            .get(&(&*address.namespace, &*address.service))
                            .copied()
                    })?,
                    dial,
                ))
            });
        let (admitting, others): (Vec<_>, Vec<_>) =
            dials.partition(|(_, dial)| dial.kind.is_admission());
        let mut serving: HashMap<_, Vec<_>> = HashMap::new();
        others.into_iter().for_each(|(index, dial)| {
            serving
                .entry(dial.entry["group"].text())
                .or_default()
                .push((index, dial))
        });
        Self {
            kinds,
            admission: RuleIndex::new(
                admitting
                    .into_iter()
                    .map(|(index, dial)| (dial.entry, (index, dial))),
            ),
            serving,
        }
    }

    fn kind_of(
        &self,
        object: &'m Object<'m>,
        consumer: usize,
        units: &[Unit],
        graph: &Graph,
    ) -> Option<(usize, Reason<'m>)> {
        // Flux is there before any unit is, even where one of them upgrades it.
        let is_flux = object
            .group()
            .ends_with(helm_release::GROUP.trim_start_matches("helm"));
        let definers = self
            .kinds
            .get(&(object.group(), object.kind()))
            .filter(|_| !is_flux)?;
        if definers
            .iter()
            .any(|&it| it == consumer || units[it].preinstalled() != Preinstalled::Nothing)
        {
            return None;
        }
        let is_unfit = |&it: &usize| {
            graph.waits_for(applied(it), applied(consumer)) || units[it].is_suspended()
        };
        let provider = definers.iter().copied().min_by_key(is_unfit)?;
        let reason = reason(
            object,
            "is of a kind that it defines".to_owned(),
            Harm::NoKind,
            None,
        );
        Some((
            provider,
            Reason {
                alternatives: definers.clone(),
                ..reason
            },
        ))
    }

    fn served(&self, object: &'m Object<'m>) -> impl Iterator<Item = (usize, Reason<'m>)> {
        self.serving
            .get(object.group())
            .into_iter()
            .flatten()
            .filter_map(move |(provider, dial)| {
                let is_stored = |version: &serde_json::Value| {
                    version["name"] == object.version() && version["storage"].is_true()
                };
                let (verb, harm) = match dial.kind {
                    ConfigurationKind::APIService if dial.entry["version"] == object.version() => {
                        ("served", Harm::NoKind)
                    }
                    _ if dial.entry["names"]["kind"] == object.kind()
                        && !dial.entry["versions"].items().iter().any(is_stored) =>
                    {
                        ("converted", Harm::Refused)
                    }
                    _ => return None,
                };
                Some((
                    *provider,
                    reason(object, format!("is {verb} by its {dial}"), harm, Some(dial)),
                ))
            })
    }

    fn admitted(
        &self,
        object: &'m Object<'m>,
        request: Request<'m>,
        is_pod: bool,
    ) -> impl Iterator<Item = (usize, Reason<'m>)> {
        self.admission
            .candidates(&request)
            .filter_map(move |(provider, dial)| {
                let subject = if is_pod { "has pods that" } else { "" };
                let (verb, harm) = match admission::intercepts(dial.entry, &request) {
                    Match::No => return None,
                    Match::May => ("may be", Harm::Doubtful),
                    // A controller tries again to create a pod, so that only takes longer.
                    Match::Yes if is_pod => ("are", Harm::Brief),
                    Match::Yes => (
                        "is",
                        if dial.fails_closed() {
                            Harm::Refused
                        } else {
                            Harm::Brief
                        },
                    ),
                };
                let policy = if dial.fails_closed() {
                    ""
                } else {
                    "fail-open "
                };
                let text = format!(
                    "{subject} {verb} intercepted by its {policy}webhook {}",
                    dial.entry["name"].text()
                );
                Some((
                    *provider,
                    reason(object, text.trim_start().to_owned(), harm, Some(dial)),
                ))
            })
    }
}

fn reason<'m>(object: &'m Object<'m>, text: String, harm: Harm, dial: Option<&Dial>) -> Reason<'m> {
    Reason {
        object,
        text,
        harm,
        webhook: dial.and_then(Dial::address),
        alternatives: Vec::new(),
    }
}

pub(super) fn find<'m>(
    units: &[Unit<'m>],
    catalog: &Catalog<'m>,
    databases: &Databases<'m>,
    graph: &Graph,
) -> Needs<'m> {
    let providers = Providers::new(units);
    let of_unit = |(consumer, unit): (usize, &Unit<'m>)| {
        let objects = unit
            .objects()
            .filter(|object| !ignores(object, RuleId::MissingDependency));
        let reasons = objects.flat_map(|object| {
            let namespace = Some(unit.namespace_of(object));
            let pods = catalog
                .pod_creation(object, namespace)
                .filter(|_| object.kind() != "Pod");
            let used = databases
                .used_by(object, unit)
                .into_iter()
                .map(move |database| {
                    (
                        database.unit,
                        reason(
                            object,
                            format!("uses its database {}", database.object),
                            Harm::NoDatabase,
                            None,
                        ),
                    )
                });
            (providers.admitted(object, catalog.creation(&object.value, namespace), false))
                .chain(
                    pods.map(|request| providers.admitted(object, request, true))
                        .into_iter()
                        .flatten(),
                )
                .chain(providers.served(object))
                .chain(providers.kind_of(object, consumer, units, graph))
                .chain(used)
        });
        reasons
            .filter(|(provider, _)| *provider != consumer)
            .map(|(provider, reason)| ((consumer, provider), reason))
            .collect()
    };
    let mut needs = Needs::new();
    for (edge, reason) in units
        .par_iter()
        .enumerate()
        .map(of_unit)
        .collect::<Vec<Vec<_>>>()
        .into_iter()
        .flatten()
    {
        needs.entry(edge).or_default().push(reason);
    }
    needs.sort_unstable_keys();
    needs
}
