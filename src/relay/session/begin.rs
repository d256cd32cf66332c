//! Looks at a revision and at the cluster while Helm's pending record is held.
//!
//! Helm has written nothing of the revision yet. If the record is refused, it stops with nothing to undo.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::revision::{Purpose, Revision};
use super::{Session, Trial};
use crate::contract::spec::ConfigurationKind;
use crate::gates::{forms, plan};
use crate::k8s::manifest::{Manifest, Reading, View, address_in, entries};
use crate::relay::command::Action;
use crate::relay::foreign::Foreign;
use crate::relay::leftovers::{self, Configuration};
use crate::relay::new_paths::NewPaths;
use crate::relay::plan::order::is_in_order;
use crate::relay::plan::{Contents, Item, Turn};
use crate::relay::record::{Record, Status};
use crate::relay::route::Route;
use crate::relay::{definitions, terminating};
use crate::syntax::stream::Source;

impl Session {
    pub(super) fn purpose_of(&self, record: &Record) -> Purpose {
        match (record.status, self.action) {
            (Status::PendingRollback, Action::Rollback) => Purpose::Rollback,
            (Status::PendingRollback, _) => Purpose::AtomicRollback,
            _ => Purpose::Deploy,
        }
    }

    /// An error is a reason not to begin.
    pub(super) async fn examine(&self, record: &Record) -> Result<Revision> {
        let (context, purpose) = (&self.context, self.purpose_of(record));
        let (source, needs) = (record.manifests()?, plan::needs());
        let (reading, namespace) = (Reading::WithHeaders(&needs), Some(record.place.namespace()));

        let own = Manifest::load([&source], reading, namespace)?;
        if self.trial.get() == Trial::Running
            && !is_in_order(&own, &forms::detect(&own, &context.settings)?)
        {
            self.trial.set(Trial::Refused);
            bail!("the release's objects have to be put in order");
        }

        // The CRDs of `crds/` are in no manifest. They come first, since they exist already.
        let conversions = self.live_conversions(&own).await?;
        let manifest = if conversions.text.is_empty() {
            own
        } else {
            Manifest::load([&conversions, &source], reading, namespace)?
        };
        let detection = forms::detect(&manifest, &context.settings)?;
        if purpose != Purpose::AtomicRollback {
            detection.omissions().for_each(|note| context.note(&note));
        }

        let place = Some(record.place.clone());
        let mut revision = Revision::new(context.clone(), purpose, place, &manifest, &detection);
        self.await_other_arrivals(&revision).await;

        let live = leftovers::admission_configurations(&context.api).await;
        revision.foreign = Foreign::among(&live, &revision.plan, context);
        if record.place.number > 1 {
            revision.new_paths = NewPaths::new(&detection, &live);
        }

        if purpose != Purpose::AtomicRollback {
            self.refuse_missing_right(&revision).await?;
        }
        if purpose == Purpose::Deploy {
            let contents = &revision.plan.contents;
            self.refuse_dead_leftovers(&live, &manifest, contents)
                .await?;

            let mut found = std::mem::take(&mut self.overheard.borrow_mut().terminating);
            if record.place.number > 1 {
                found.extend(terminating::among(&context.api, &manifest).await);
            }
            self.refuse_terminating(found, contents).await?;
        }
        Ok(revision)
    }

    /// The live CRDs that convert through a Service of the release, and are not in its manifest.
    async fn live_conversions(&self, manifest: &Manifest<'_>) -> Result<Source> {
        const KIND: ConfigurationKind = ConfigurationKind::CustomResourceDefinition;

        let mut text = String::new();
        if manifest.of_kind("", "Service").next().is_some() {
            for definition in definitions::with_conversion(&self.context.api).await {
                let name = definition["metadata"]["name"].text();
                let is_in_manifest = !manifest.named(KIND.group(), KIND.kind(), name).is_empty();

                let dials_release = entries(&definition, KIND)
                    .into_iter()
                    .filter_map(|(_, client, _)| address_in(client))
                    .any(|to| {
                        manifest
                            .find("", "Service", &to.namespace, &to.service)
                            .is_some()
                    });
                if dials_release && !is_in_manifest {
                    text += &format!("---\n{definition}\n");
                }
            }
        }
        Ok(Source::new("the cluster's CRDs", text.into_bytes())?)
    }

    /// A release with no webhook of its own lets the operators go first that have started with it.
    /// Two operators do not wait for each other.
    async fn await_other_arrivals(&self, revision: &Revision) {
        if revision.still_to_come(Item::concerns_others).is_none() {
            self.end_arrival();
        }

        if let Some(arrivals) = &self.arrivals
            && revision.plan.target_count() == 0
        {
            arrivals.end();
            arrivals.await_others(&self.context, async || true).await;
        }
    }

    async fn refuse_missing_right(&self, revision: &Revision) -> Result<()> {
        if !self.context.settings.probe.warn_only
            && let Some(right) = revision.prober.missing_right().await
        {
            bail!(
                "you lack the right that shows whether the release's webhook works: {right}. \
                 Nothing was written. To go without that proof, pass --skip or --warn-only"
            );
        }
        Ok(())
    }

    async fn refuse_dead_leftovers(
        &self,
        live: &[Configuration],
        manifest: &Manifest<'_>,
        contents: &Contents,
    ) -> Result<()> {
        let templated = contents.items.iter().filter(|item| item.is_definition());
        let mut kinds: BTreeSet<_> = templated.map(|item| item.name.clone()).collect();
        kinds.extend(self.overheard.borrow().definitions.iter().cloned());

        let dead = leftovers::dead(&self.context, live, manifest, contents, &kinds).await;
        let Some(first) = dead.first() else {
            return Ok(());
        };
        leftovers::tell(&self.context, &dead).await;

        // A pod that runs first may be there to remove it.
        let mut items = contents.items.iter();
        if items.any(|item| item.turn == Turn::PreHook && item.runs_pods) {
            return Ok(());
        }
        bail!(
            "the {} {} dials a Service that is gone, and would refuse the release's objects. \
             Mend it as shown above, or pass --skip with that Service",
            first.kind.kind(),
            first.name()
        );
    }

    async fn refuse_terminating(
        &self,
        mut found: Vec<(Route, String)>,
        contents: &Contents,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        found.retain(|(route, _)| seen.insert(route.path()));

        let brings_pods = contents
            .items
            .iter()
            .any(|item| item.runs_pods && !item.is_hook());

        for (route, description) in found {
            let Some(item) = contents.find(&route) else {
                continue;
            };
            self.context.note(&description);

            // The release may bring its operator. Helm reads it again before writing it, and that read is held.
            if item.is_custom && brings_pods {
                continue;
            }
            if !terminating::await_gone(&self.context, &route.path(), terminating::MOMENT).await {
                bail!(
                    "{description}. The release would lose it, so run this again when it is gone"
                );
            }
        }
        Ok(())
    }
}
