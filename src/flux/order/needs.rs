//! What each unit needs of the others: webhooks, kinds and databases.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::database::Databases;
use super::plan::{Harm, Need, Pair};
use crate::contract::spec::ConfigurationKind;
use crate::flux::model::fleet::{Unit, lineage};
use crate::flux::model::graph::Event::{Applied, Ready};
use crate::flux::model::graph::Graph;
use crate::k8s::admission::{self, Catalog, Match, Request, RuleIndex};
use crate::k8s::manifest::{Address, Dial, Object, View};
use crate::report::finding::ignores;
use crate::settings::TargetSettings;
use crate::settings::rule::RuleId;
use crate::targets::{self, Origin};

/// One object's need of a provider.
pub(super) struct Reason<'m> {
    pub need: Need,
    pub object: &'m Object<'m>,
    /// This follows the object's name in a sentence.
    pub text: String,
    pub webhook: Option<Address>,
}

impl<'m> Reason<'m> {
    fn until_ready(provider: usize, harm: Harm, object: &'m Object<'m>, text: String) -> Self {
        let need = Need {
            harm,
            goal: Ready(provider),
            alternatives: Vec::new(),
        };
        Self {
            need,
            object,
            text,
            webhook: None,
        }
    }

    fn through(self, webhook: Option<Address>) -> Self {
        Self { webhook, ..self }
    }
}

pub(super) type Reasons<'m> = BTreeMap<Pair, Vec<Reason<'m>>>;

/// A webhook or an APIService, with the unit that makes it work.
struct Provided<'m> {
    provider: usize,
    dial: Dial<'m>,
}

/// What the units of a fleet provide.
pub(super) struct Providers<'a, 'm> {
    units: &'a [Unit<'m>],
    catalog: &'a Catalog<'m>,
    databases: &'a Databases<'m>,
    /// The units that define each group and kind.
    definers: HashMap<(&'m str, &'m str), Vec<usize>>,
    admission: RuleIndex<'m, Provided<'m>>,
    /// Conversion webhooks and APIServices, by API group.
    serving: HashMap<&'m str, Vec<Provided<'m>>>,
    /// The webhooks that each unit's operator registers at run time.
    registered_late: HashMap<usize, Vec<Address>>,
}

impl<'a, 'm> Providers<'a, 'm> {
    pub(super) fn new(
        units: &'a [Unit<'m>],
        catalog: &'a Catalog<'m>,
        databases: &'a Databases<'m>,
        settings: &TargetSettings,
    ) -> Self {
        let mut definers: HashMap<_, Vec<_>> = HashMap::new();
        for (place, unit) in units.iter().enumerate() {
            for kind in unit.objects().filter_map(Object::defined_kind) {
                definers.entry(kind).or_default().push(place);
            }
        }

        let mut admitting = Vec::new();
        let mut serving: HashMap<_, Vec<_>> = HashMap::new();
        for provided in provided_dials(units) {
            if provided.dial.kind.is_admission() {
                admitting.push((provided.dial.entry, provided));
            } else {
                serving
                    .entry(provided.dial.entry["group"].text())
                    .or_default()
                    .push(provided);
            }
        }

        let mut registered_late = HashMap::new();
        for &definer in definers.values().flatten() {
            registered_late
                .entry(definer)
                .or_insert_with(|| late_webhooks(&units[definer], settings));
        }
        Self {
            units,
            catalog,
            databases,
            definers,
            admission: RuleIndex::new(admitting),
            serving,
            registered_late,
        }
    }

    /// `graph` says what waits for what today.
    pub(super) fn reasons(&self, graph: &Graph) -> Reasons<'m> {
        let of_unit = |consumer: usize| {
            let objects = self.units[consumer]
                .objects()
                .filter(|object| !ignores(object, RuleId::MissingDependency));
            Vec::from_iter(objects.flat_map(|object| self.reasons_of(object, consumer, graph)))
        };
        let by_consumer: Vec<_> = (0..self.units.len()).into_par_iter().map(of_unit).collect();

        let mut all = Reasons::new();
        for (consumer, reasons) in by_consumer.into_iter().enumerate() {
            for reason in reasons {
                let provider = reason.need.goal.unit();
                if provider != consumer {
                    all.entry(Pair { consumer, provider })
                        .or_default()
                        .push(reason);
                }
            }
        }
        all
    }

    fn reasons_of(
        &self,
        object: &'m Object<'m>,
        consumer: usize,
        graph: &Graph,
    ) -> Vec<Reason<'m>> {
        let namespace = Some(self.units[consumer].namespace_of(object));

        let mut reasons = self.intercepted(
            object,
            &self.catalog.creation(&object.value, namespace),
            Created::Itself,
        );
        if object.kind() != "Pod"
            && let Some(request) = self.catalog.pod_creation(object, namespace)
        {
            reasons.extend(self.intercepted(object, &request, Created::ItsPods));
        }
        reasons.extend(self.served(object));
        reasons.extend(self.defined(object, consumer, graph));
        reasons.extend(self.checked_late(object));
        reasons.extend(self.used_databases(object, consumer));
        reasons
    }

    fn intercepted(
        &self,
        object: &'m Object<'m>,
        request: &Request<'m>,
        created: Created,
    ) -> Vec<Reason<'m>> {
        let mut reasons = Vec::new();
        for Provided { provider, dial } in self.admission.candidates(request) {
            let (verb, harm) = match (admission::intercepts(dial.entry, request), created) {
                (Match::No, _) => continue,
                (Match::May, Created::Itself) => ("may be", Harm::Doubtful),
                (Match::May, Created::ItsPods) => ("has pods that may be", Harm::Doubtful),
                // A controller tries again to create a pod, so that only takes longer.
                (Match::Yes, Created::ItsPods) => ("has pods that are", Harm::Brief),
                (Match::Yes, Created::Itself) if dial.fails_closed() => ("is", Harm::Refused),
                (Match::Yes, Created::Itself) => ("is", Harm::Brief),
            };

            let policy = if dial.fails_closed() {
                ""
            } else {
                "fail-open "
            };
            let text = format!(
                "{verb} intercepted by its {policy}webhook {}",
                dial.entry["name"].text()
            );
            reasons
                .push(Reason::until_ready(*provider, harm, object, text).through(dial.address()));
        }
        reasons
    }

    /// An APIService serves the object, or a webhook converts it to the version that is stored.
    fn served(&self, object: &'m Object<'m>) -> Vec<Reason<'m>> {
        let mut reasons = Vec::new();
        for Provided { provider, dial } in self.serving.get(object.group()).into_iter().flatten() {
            let mut versions = dial.entry["versions"].items().iter();
            let is_stored = versions
                .any(|version| version["name"] == object.version() && version["storage"].is_true());

            let (verb, harm) = if dial.kind == ConfigurationKind::APIService
                && dial.entry["version"] == object.version()
            {
                ("served", Harm::NoKind)
            } else if dial.entry["names"]["kind"] == object.kind() && !is_stored {
                ("converted", Harm::Refused)
            } else {
                continue;
            };

            let text = format!("is {verb} by its {dial}");
            reasons
                .push(Reason::until_ready(*provider, harm, object, text).through(dial.address()));
        }
        reasons
    }

    fn definers_of(&self, object: &'m Object<'m>) -> &[usize] {
        self.definers
            .get(&(object.group(), object.kind()))
            .map_or(&[], Vec::as_slice)
    }

    fn defined(
        &self,
        object: &'m Object<'m>,
        consumer: usize,
        graph: &Graph,
    ) -> Option<Reason<'m>> {
        let definers = self.definers_of(object);

        // Flux is there before any unit is, even where one of them upgrades it.
        let is_of_flux = object.group().ends_with(".toolkit.fluxcd.io");
        let is_at_hand =
            |&definer: &usize| definer == consumer || self.units[definer].preinstalled.is_some();
        if is_of_flux || definers.iter().any(is_at_hand) {
            return None;
        }

        let is_unfit = |&definer: &usize| {
            graph.waits_for(Applied(definer), Applied(consumer))
                || self.units[definer].is_suspended()
        };
        let provider = definers.iter().copied().min_by_key(is_unfit)?;
        let need = Need {
            harm: Harm::NoKind,
            goal: Applied(provider),
            alternatives: definers.iter().copied().map(Applied).collect(),
        };
        Some(Reason {
            need,
            object,
            text: "is of a kind that it defines".to_owned(),
            webhook: None,
        })
    }

    /// No render shows the rules of a webhook that is registered at run time, but an operator checks its own kinds.
    fn checked_late(&self, object: &'m Object<'m>) -> Vec<Reason<'m>> {
        let mut reasons = Vec::new();
        for &provider in self.definers_of(object) {
            for address in &self.registered_late[&provider] {
                let text = "is checked by a webhook that it registers at run time".to_owned();
                reasons.push(
                    Reason::until_ready(provider, Harm::Refused, object, text)
                        .through(Some(address.clone())),
                );
            }
        }
        reasons
    }

    fn used_databases(&self, object: &'m Object<'m>, consumer: usize) -> Vec<Reason<'m>> {
        let mut reasons = Vec::new();
        for database in self.databases.used_by(object, &self.units[consumer]) {
            // A chart that holds a database and a HelmRelease orders the two by itself, if at all.
            let is_own = self.units[database.unit].id.is_release()
                && lineage(self.units, consumer).contains(&database.unit);
            if !is_own {
                let text = format!("uses its database {}", database.object);
                reasons.push(Reason::until_ready(
                    database.unit,
                    Harm::NoDatabase,
                    object,
                    text,
                ));
            }
        }
        reasons
    }
}

#[derive(Clone, Copy)]
enum Created {
    Itself,
    ItsPods,
}

/// A webhook works when the unit with its Service does, whichever unit holds the configuration.
fn provided_dials<'m>(units: &[Unit<'m>]) -> Vec<Provided<'m>> {
    let mut services = HashMap::new();
    for (place, unit) in units.iter().enumerate() {
        for service in unit.objects().filter(|object| object.is("", "Service")) {
            services.insert((unit.namespace_of(service), service.name()), place);
        }
    }

    let mut provided = Vec::new();
    for (place, unit) in units.iter().enumerate() {
        for dial in unit.objects().flat_map(Object::dials) {
            let Some(Address {
                namespace, service, ..
            }) = dial.address()
            else {
                continue;
            };

            if unit
                .render
                .is_some_and(|render| render.find("", "Service", &namespace, &service).is_some())
            {
                provided.push(Provided {
                    provider: place,
                    dial,
                });
            } else if let Some(&provider) = services.get(&(namespace.as_str(), service.as_str())) {
                provided.push(Provided { provider, dial });
            }
        }
    }
    provided
}

/// The Services of known operators in a unit, which no configuration in its render dials.
fn late_webhooks(unit: &Unit, settings: &TargetSettings) -> Vec<Address> {
    let Some(render) = unit.render else {
        return Vec::new();
    };

    let settings = TargetSettings {
        namespace: render.namespace.clone(),
        services: Vec::new(),
        ..settings.clone()
    };
    let targets = targets::detect(render, &settings)
        .into_iter()
        .flat_map(|detection| detection.targets);
    targets
        .filter(|target| {
            matches!(target.origin, Origin::KnownOperator(_)) && target.dials.is_empty()
        })
        .map(|target| target.address)
        .collect()
}
