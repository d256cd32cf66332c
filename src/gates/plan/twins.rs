//! Which real entries get a twin. A gate's pod may not write a configuration, so a twin needs a CA
//! that is known when rendering: one that the stream holds, or one that an injector is asked for.

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{Form, Gate, TwinCa};
use crate::contract::canary::Twin;
use crate::contract::names;
use crate::k8s::manifest::{Dial, View};
use crate::targets::{CaSource, Evidence, Target, injector_annotations};

/// The real entries of one target that share a CA.
#[derive(Default)]
struct Sharing<'m> {
    /// The paths to which the apiserver posts admission reviews.
    handlers: IndexSet<&'m str>,
    /// The prober will read at least one of them.
    is_read: bool,
    may_be_rewritten: bool,
}

/// Gives the gate's targets their twins. The spec must already name the configurations that are read.
pub(super) fn add(gate: &mut Gate, targets: &[&Target], evidence: &Evidence, form: Form) {
    if gate.spec.proxy_only {
        return;
    }
    for (place, target) in targets.iter().enumerate() {
        let mut by_ca: IndexMap<TwinCa, Sharing> = IndexMap::new();
        for (dial, source) in &target.dials {
            let Some(ca) = ca_of(dial, *source, form) else {
                continue;
            };
            let sharing = by_ca.entry(ca).or_default();
            sharing.handlers.extend(handler_of(dial));
            sharing.may_be_rewritten |= *source == CaSource::Inline && evidence.may_rewrite(dial);
            let mut read = gate.spec.targets[place].configurations.iter();
            sharing.is_read |=
                read.any(|named| named.kind == dial.kind && named.name == dial.object.name());
        }

        for (number, (ca, sharing)) in by_ca.into_iter().enumerate() {
            let word = format!("ca{number}{}", pods_version(target, form));
            add_for_ca(gate, (place, number), &word, &ca, &sharing);
        }
    }
}

/// The apiserver keeps an entry's connection, which may lead to an old pod that is on its way out.
/// So a twin's name follows the workload's pods, and a new name makes the apiserver dial anew.
fn pods_version(target: &Target, form: Form) -> String {
    // A stored gate must not change with a checksum of generated values.
    if form != Form::OneDeploy {
        return String::new();
    }
    let pods = target.workloads.iter().map(|workload| workload.pod());
    let mut pods = json!(pods.collect::<Vec<_>>());
    pods.sort_all_objects();
    format!("-{}", names::short(names::digest(&pods.to_string())))
}

/// Adds the twins for the `number`th CA of the target at `place`. Their names start with `word`.
fn add_for_ca(
    gate: &mut Gate,
    (place, number): (usize, usize),
    word: &str,
    ca: &TwinCa,
    sharing: &Sharing,
) {
    // An injector fills every entry of a configuration, and the canary has to stay empty.
    let configuration = match ca {
        TwinCa::Inline(_) => gate.canary_name(),
        TwinCa::Injected(_) => format!("{}-{place}-{number}", gate.canary_name()),
    };
    let target = &mut gate.spec.targets[place];
    let Some(canary) = &target.canary else {
        return;
    };

    let mut twins = vec![Twin {
        call: canary.sibling(word),
        handler: None,
        stands_alone: !sharing.is_read && !sharing.may_be_rewritten,
    }];
    for (index, &path) in sharing.handlers.iter().enumerate() {
        twins.push(Twin {
            call: canary.sibling(&format!("{word}-path{index}")),
            handler: Some(path.to_owned()),
            stands_alone: false,
        });
    }

    if sharing.is_read && !target.twin_configurations.contains(&configuration) {
        target.twin_configurations.push(configuration.clone());
    }
    for twin in &twins {
        let source = (configuration.clone(), ca.clone());
        gate.twin_sources.insert(twin.call.webhook.clone(), source);
    }
    target.twins.extend(twins);
}

fn ca_of(dial: &Dial, source: CaSource, form: Form) -> Option<TwinCa> {
    match (source, form) {
        // Many charts make a new CA in each render, so a stored copy would be wrong at once.
        (CaSource::Inline, Form::OneDeploy) => dial.ca_bundle().map(TwinCa::Inline),
        // A template would have to follow the annotation through the release's values.
        (CaSource::CertManager | CaSource::Openshift, Form::OneDeploy | Form::Stored) => {
            Some(TwinCa::Injected(injector_annotations(dial.object)))
        }
        _ => None,
    }
}

fn handler_of<'m>(dial: &Dial<'m>) -> Option<&'m str> {
    let gets_reviews = dial.kind.is_admission() && !dial.entry["rules"].items().is_empty();
    gets_reviews.then(|| dial.called_path().unwrap_or("/"))
}
