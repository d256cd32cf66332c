//! The post-renderer's part: it provides the kinds that the release uses, and puts its objects in order.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result};
use http::Response;

use super::Session;
use super::revision::{Purpose, Revision};
use crate::gates::{forms, plan};
use crate::k8s::manifest::{Manifest, Reading, has_annotation};
use crate::relay::call::{Answer, Call};
use crate::relay::definitions::{self, Owner, Provision};
use crate::relay::plan::order::{Sorting, reordered};
use crate::relay::record;
use crate::relay::versions::NewVersions;
use crate::syntax::stream::{HELM4_FILENAME, Source};
use crate::syntax::url::url_segment;

impl Session {
    /// Takes the post-renderer's input, and answers with its output.
    pub(in crate::relay) async fn render(&self, call: Call) -> Answer {
        let rendered = async { Ok(self.post_render(call.body.into()).await?) };
        let text = self.unless_interrupted(rendered).await?;
        Ok(Response::new(text.into_bytes().into()))
    }

    async fn post_render(&self, bytes: Vec<u8>) -> Result<String> {
        let owner = self.owner.borrow().clone();
        let source = Source::new("the render", bytes)?;

        let needs = plan::needs();
        let manifest = Manifest::load(
            [&source],
            Reading::WithHeaders(&needs),
            Some(&owner.namespace),
        )?;
        let detection = forms::detect(&manifest, &self.context.settings)?;

        // With no record to learn from, the render has to serve.
        if !record::is_in_cluster() {
            detection
                .omissions()
                .for_each(|note| self.context.note(&note));
            let context = self.context.clone();
            let revision = Revision::new(context, Purpose::Deploy, None, &manifest, &detection);
            self.revisions.borrow_mut().push(Rc::new(revision));
        }

        self.provide_definitions(&manifest, &owner).await?;
        self.await_others_kinds(&manifest).await;

        // Only Helm 4 adds this annotation, and only it sorts again.
        let sorting = if has_annotation(&source, &manifest, HELM4_FILENAME) {
            Sorting::ByKind
        } else {
            Sorting::KeepsOrder
        };
        let changed = reordered(&source, &manifest, &detection, sorting);
        Ok(changed.unwrap_or_else(|| source.text.clone()))
    }

    async fn provide_definitions(&self, manifest: &Manifest<'_>, owner: &Owner) -> Result<()> {
        let mut created = Vec::new();
        for used in definitions::used(manifest)? {
            let provision = used.provide(&self.context, owner).await;
            let name = &used.name;

            match provision.with_context(|| format!("cannot apply the CRD {name}"))? {
                Provision::Created => {
                    let note = format!("applied the CRD {name} first, since the release uses it");
                    self.context.note(&note);
                    self.created_definitions.borrow_mut().push(name.clone());
                    created.push(used);
                }
                Provision::Behind(live) => {
                    tracing::debug!("the CRD {name} lacks a version that the release uses");
                    let versions = NewVersions::new(&used, &live).map(Rc::new);
                    self.new_versions.borrow_mut().extend(versions);
                }
                Provision::LeftAlone => {}
            }
        }

        for used in created {
            definitions::await_discovery(&self.context.api, &used.name, &used.versions).await?;
        }
        Ok(())
    }

    /// A kind that the cluster lacks may come with a release that has started together with this one.
    async fn await_others_kinds(&self, manifest: &Manifest<'_>) {
        let Some(arrivals) = &self.arrivals else {
            return;
        };

        let own: HashSet<_> = manifest
            .objects()
            .filter_map(|object| object.defined_kind())
            .collect();
        let foreign: BTreeSet<_> = manifest
            .objects()
            .filter(|object| !object.is_built_in() && !object.is_any_hook())
            .filter(|object| !own.contains(&(object.group(), object.kind())))
            .map(|object| (object.group(), object.version(), object.kind()))
            .collect();

        let lacks_one = async || {
            for &(group, version, kind) in &foreign {
                if !self.is_served(group, version, kind).await {
                    return true;
                }
            }
            false
        };
        arrivals.await_others(&self.context, lacks_one).await;
    }

    async fn is_served(&self, group: &str, version: &str, kind: &str) -> bool {
        let path = format!("/apis/{}/{}", url_segment(group), url_segment(version));
        let discovery = self
            .context
            .api
            .get(&path)
            .await
            .object()
            .unwrap_or_default();

        let mut resources = discovery["resources"].as_array().into_iter().flatten();
        resources.any(|resource| resource["kind"] == kind)
    }
}
