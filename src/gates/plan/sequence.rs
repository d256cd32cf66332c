//! The gate's turn among the chart's post hooks, which Helm runs by weight and then by name.
//!
//! Too early can deadlock on a hook that the webhook needs, so the gate goes as late as it can:
//! last of all, or just before the first hook that the webhook intercepts.

use serde_json::json;

use super::Gate;
use crate::k8s::admission::{self, Catalog, Match};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::hosts::HookDialect;
use crate::targets::{CaSource, Target, may_write_ca};

/// This is past the weights that charts use, since some hosts hide the chart's hooks from us.
const LAST_WEIGHT: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub weight: i64,
    /// The Job's name, before any revision is added.
    pub name: String,
}

impl Position {
    pub(super) fn last(name: &str) -> Self {
        Self {
            weight: LAST_WEIGHT,
            name: name.to_owned(),
        }
    }
}

pub(super) struct PostHooks<'a, 'm> {
    hooks: Vec<(Position, &'m Object<'m>)>,
    manifest: &'m Manifest<'m>,
    catalog: &'a Catalog<'m>,
}

impl<'a, 'm> PostHooks<'a, 'm> {
    pub(super) fn new(
        manifest: &'m Manifest<'m>,
        catalog: &'a Catalog<'m>,
        dialect: HookDialect,
    ) -> Self {
        let place = |hook: &'m Object<'m>| {
            Some((
                Position {
                    weight: hook.post_weight(dialect == HookDialect::Waves)?,
                    name: hook.name().to_owned(),
                },
                hook,
            ))
        };
        let mut hooks: Vec<_> = manifest.objects().filter_map(place).collect();
        hooks.sort_by(|a, b| a.0.cmp(&b.0));
        Self {
            hooks,
            manifest,
            catalog,
        }
    }

    /// The hooks that register a webhook of `targets` which would judge the gate's own Job or pod.
    /// An image policy does that, and would refuse our image.
    ///
    /// The gate can go first only where the webhook needs nothing that comes after them, and where
    /// they bring their own caBundle, so that they work from the moment that they are made.
    pub(super) fn judging_the_gate(&self, gate: &Gate, targets: &[&Target]) -> Vec<&'m Object<'m>> {
        let dials = || targets.iter().flat_map(|target| &target.dials);
        let judges_gate = |hook: &Object| {
            let mut own = dials().filter(|(dial, _)| std::ptr::addr_eq(dial.object, hook));
            own.clone().all(|(_, source)| *source == CaSource::Inline)
                && own.any(|(dial, _)| self.may_judge(dial.entry, gate))
        };

        let mut judging = Vec::new();
        for &(_, hook) in &self.hooks {
            if judges_gate(hook) {
                judging.push(hook);
            } else if is_needed(hook, targets) {
                judging.clear();
            }
        }
        judging
    }

    fn may_judge(&self, webhook: &serde_json::Value, gate: &Gate) -> bool {
        let job = ("batch/v1", "Job", gate.exempt_labels());
        let pod = ("v1", "Pod", gate.pod_labels.clone());
        [job, pod].into_iter().any(|(api_version, kind, labels)| {
            let object =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"labels": labels}});
            let mut creation = self.catalog.creation(&object, Some(&gate.namespace));
            // A namespace that the stream does not show most likely has no labels of its own.
            creation.namespace_labels.get_or_insert_default();
            admission::intercepts(webhook, &creation) != Match::No
        })
    }

    /// A gate that is no hook under this host gets the last place, in case a later tool runs it as one.
    pub(super) fn position(&self, gate: &Gate, targets: &[&Target]) -> Position {
        let name = &gate.name;
        let comes_later = |hook: &Object| is_among(hook, &gate.runs_before);
        let dials = || targets.iter().flat_map(|target| &target.dials);
        let ca_is_open = dials().any(|(_, source)| {
            matches!(
                source,
                CaSource::Hook | CaSource::Operator | CaSource::Unknown
            )
        });
        let last_needed = self
            .hooks
            .iter()
            .rposition(|(_, hook)| is_needed(hook, targets) && !comes_later(hook));
        let last_job = self
            .hooks
            .iter()
            .rposition(|(_, hook)| ca_is_open && matches!(hook.kind(), "Job" | "Pod"));
        // The webhook refuses such a hook until the caBundle is written. So any Job that writes it runs
        // earlier, and the gate can go here. A hook that is only perhaps refused shows nothing of the
        // kind, so it does not pull the gate ahead of any Job.
        let first_intercepted = (0..self.hooks.len())
            .filter(|&index| Some(index) > last_needed)
            .find(|&index| {
                comes_later(self.hooks[index].1)
                    || dials().any(|(dial, _)| {
                        match self.intercepts(dial.entry, self.hooks[index].1) {
                            Match::No => false,
                            Match::Yes if dial.fails_closed() => true,
                            _ => Some(index) > last_job,
                        }
                    })
            });
        match first_intercepted.filter(|_| gate.runs_as_hook()) {
            Some(index) => between(
                index.checked_sub(1).map(|before| &self.hooks[before].0),
                &self.hooks[index].0,
                name,
            ),
            None => {
                let heaviest = self.hooks.last().map_or(0, |(position, _)| position.weight);
                Position {
                    weight: LAST_WEIGHT.max(heaviest.saturating_add(1)),
                    name: name.to_owned(),
                }
            }
        }
    }

    /// `entry` is a webhook, or the `spec` of a CRD or an APIService.
    fn intercepts(&self, entry: &serde_json::Value, hook: &Object) -> Match {
        if entry["group"] == hook.group()
            && (entry["names"]["kind"] == hook.kind() || entry["version"] == hook.version())
        {
            return Match::Yes;
        }
        let namespace = self.manifest.namespace_of(hook);
        let requests = [self.catalog.creation(&hook.value, namespace)]
            .into_iter()
            .chain(self.catalog.pod_creation(hook, namespace));
        match requests
            .map(|request| admission::intercepts(entry, &request))
            .max()
            .unwrap_or(Match::No)
        {
            // An operator's own kinds are seldom exempt from its webhook, and no Job needs one to write a CA.
            Match::May if hook.group().contains('.') && !hook.group().ends_with(".k8s.io") => {
                Match::Yes
            }
            answer => answer,
        }
    }
}

pub(super) fn is_among(object: &Object, others: &[&Object]) -> bool {
    others.iter().any(|other| std::ptr::addr_eq(*other, object))
}

/// Whether a target cannot work until `hook` has run.
fn is_needed(hook: &Object, targets: &[&Target]) -> bool {
    let is_hook = |object: &Object| std::ptr::addr_eq(object, hook);
    let is_mounted = |workload: &Object| {
        matches!(hook.kind(), "Secret" | "ConfigMap")
            && workload.spec().any_text(&|text| text == hook.name())
    };
    let is_part_of = |target: &&Target| {
        target.service.is_some_and(is_hook)
            || target
                .workloads
                .iter()
                .any(|workload| is_hook(workload) || is_mounted(workload))
            || target.dials.iter().any(|(dial, source)| {
                is_hook(dial.object)
                    || *source == CaSource::CertManager
                        && hook.group() == "cert-manager.io"
                        && !intercepts_group(dial.entry, "cert-manager.io")
            })
    };
    may_write_ca(hook) || targets.iter().any(is_part_of)
}

/// cert-manager's own webhook does not need the Issuers that it admits.
fn intercepts_group(webhook: &serde_json::Value, group: &str) -> bool {
    webhook["rules"]
        .items()
        .iter()
        .any(|rule| rule["apiGroups"].has_item(group))
}

/// Where no weight is free, a name sorts the gate into the gap.
fn between(before: Option<&Position>, after: &Position, name: &str) -> Position {
    let at = |weight, name: String| Position { weight, name };
    let just_before = at(after.weight.saturating_sub(1), name.to_owned());
    let mut choices = vec![
        just_before,
        at(after.weight, name.to_owned()),
        at(after.weight, format!("0-{name}")),
    ];
    let suffix = &name[name.len() - 8..];
    choices.extend(
        before
            .map(|before| at(before.weight, format!("{}-{suffix}", before.name)))
            .filter(|it| it.name.len() <= 54),
    );
    let fits = |choice: &Position| before.is_none_or(|before| before < choice) && choice < after;
    choices
        .into_iter()
        .find(fits)
        .unwrap_or_else(|| at(after.weight.saturating_add(1), name.to_owned()))
}
