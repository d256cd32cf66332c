//! The gate's turn among the chart's post hooks, which Helm runs by weight and then by name.
//!
//! Too early can deadlock on a hook that the webhook needs, so the gate goes as late as it can:
//! last of all, or just before the first hook that the webhook intercepts.

use serde_json::json;

use super::position::LAST_WEIGHT;
use super::{Gate, Position};
use crate::k8s::admission::{self, Catalog, Match};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::hosts::HookDialect;
use crate::targets::{CaSource, Target, may_write_ca};

/// This leaves room for a dash and a revision of 8 characters, within the 63 that a Job's name may have.
const MAX_NAME_LENGTH: usize = 54;

/// The chart's post hooks, in the order in which they run.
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
            let position = Position {
                weight: hook.post_weight(dialect == HookDialect::Waves)?,
                name: hook.name().to_owned(),
            };
            Some((position, hook))
        };
        let mut hooks: Vec<_> = manifest.objects().filter_map(place).collect();
        hooks.sort_by(|(left, _), (right, _)| left.cmp(right));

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
        if gate.runs_as_hook()
            && let Some(index) = self.first_to_follow(gate, targets)
        {
            let before = index.checked_sub(1).map(|before| &self.hooks[before].0);
            let (after, _) = &self.hooks[index];
            return between(before, after, &gate.name);
        }

        let heaviest = self.hooks.last().map_or(0, |(position, _)| position.weight);
        Position {
            weight: LAST_WEIGHT.max(heaviest.saturating_add(1)),
            name: gate.name.clone(),
        }
    }

    /// The index of the first hook that has to wait for the gate. It comes after all that the targets need.
    fn first_to_follow(&self, gate: &Gate, targets: &[&Target]) -> Option<usize> {
        let comes_later = |hook: &Object| is_among(hook, &gate.runs_before);
        let dials = || targets.iter().flat_map(|target| &target.dials);
        let job_may_write_ca = dials().any(|(_, source)| {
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
            .rposition(|(_, hook)| job_may_write_ca && matches!(hook.kind(), "Job" | "Pod"));

        // A hook that a fail-closed webhook surely intercepts is refused until the caBundle is written.
        // So the chart must run the Job that writes it earlier, and the gate can go just before that hook.
        // Any other hook proves no such order, so it does not pull the gate ahead of a Job.
        let needs_webhook = |index: usize, hook: &Object| {
            dials().any(|(dial, _)| match self.intercepts(dial.entry, hook) {
                Match::No => false,
                Match::Yes if dial.fails_closed() => true,
                _ => last_job.is_none_or(|job| index > job),
            })
        };

        let start = last_needed.map_or(0, |index| index + 1);
        (start..self.hooks.len()).find(|&index| {
            let (_, hook) = self.hooks[index];
            comes_later(hook) || needs_webhook(index, hook)
        })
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
        let answer = requests
            .map(|request| admission::intercepts(entry, &request))
            .max()
            .unwrap_or(Match::No);

        // An operator's own kinds are seldom exempt from its webhook, and no Job needs one to write a CA.
        let is_custom_resource = hook.group().contains('.') && !hook.group().ends_with(".k8s.io");
        if answer == Match::May && is_custom_resource {
            Match::Yes
        } else {
            answer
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
    let issues_certificate = |webhook: &serde_json::Value, source: &CaSource| {
        *source == CaSource::CertManager
            && hook.group() == "cert-manager.io"
            && !intercepts_group(webhook, "cert-manager.io")
    };
    let is_part_of = |target: &&Target| {
        let mut workloads = target.workloads.iter();
        let mut dials = target.dials.iter();
        target.service.is_some_and(is_hook)
            || workloads.any(|workload| is_hook(workload) || is_mounted(workload))
            || dials.any(|(dial, source)| {
                is_hook(dial.object) || issues_certificate(dial.entry, source)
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

/// A position between two hooks. Where no weight is free, the gate takes a name that sorts between
/// theirs. Where that fails too, it runs after both.
fn between(before: Option<&Position>, after: &Position, name: &str) -> Position {
    let at = |weight, name: String| Position { weight, name };
    let just_before = at(after.weight.saturating_sub(1), name.to_owned());
    let mut choices = vec![
        just_before,
        at(after.weight, name.to_owned()),
        at(after.weight, format!("0-{name}")),
    ];
    let suffix = &name[name.len() - 8..];
    if let Some(before) = before {
        let extended = format!("{}-{suffix}", before.name);
        if extended.len() <= MAX_NAME_LENGTH {
            choices.push(at(before.weight, extended));
        }
    }

    let fits = |choice: &Position| before.is_none_or(|before| before < choice) && choice < after;
    choices
        .into_iter()
        .find(fits)
        .unwrap_or_else(|| at(after.weight.saturating_add(1), name.to_owned()))
}
