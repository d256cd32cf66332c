//! Deletes a release's custom resources while their operator and its webhooks still run.
//!
//! Helm would delete the operator first. So its first delete is held until they are gone, and it
//! then passes over their 404s. Only what Helm would delete is deleted, and no finalizer is touched.

mod loss;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::call::Call;
use super::context::{Context, POLL};
use super::definitions::{self, Owner};
use super::plan::Contents;
use super::plan::order::RESOURCE_POLICY;
use super::record::Record;
use super::route::{Route, Verb};
use super::terminating::{describe, is_terminating};
use crate::cluster::api::Reply;
use crate::k8s::manifest::{Manifest, Reading, View, address_in};
use crate::syntax::text::one_line;
use crate::syntax::url::url_segment;
use loss::{Loss, LostResource};

pub(super) struct Removal {
    loss: Loss,
    owner: Owner,
    /// Helm may go on when the time is up, because an atomic rollback is never stopped halfway.
    pub must_go_on: bool,
    /// The error is the reason that each of Helm's deletes is refused with.
    outcome: OnceCell<Result<(), String>>,
}

/// An object that has not gone yet.
struct Remaining {
    route: Route,
    why: String,
    is_terminating: bool,
}

impl Removal {
    /// `staying` is the revision that takes the place of `record`. An uninstall has none.
    pub(super) fn new(
        context: &Context,
        record: &Record,
        staying: Option<&Contents>,
    ) -> Result<Self> {
        let owner = Owner::of(&record.place);

        let source = record.manifests()?;
        let manifest = Manifest::load([&source], Reading::Objects, Some(&owner.namespace))?;
        let detection = crate::targets::detect(&manifest, &context.settings.targets)?;

        Ok(Self {
            loss: Loss::new(&manifest, &detection, staying),
            owner,
            must_go_on: false,
            outcome: OnceCell::new(),
        })
    }

    /// Returns when Helm's delete `call` may be forwarded.
    pub(super) async fn hold(
        &self,
        context: &Context,
        route: &Route,
        call: &Call,
    ) -> Result<(), String> {
        if !self.loss.includes(route) {
            return Ok(());
        }

        // This carries Helm's `--cascade`.
        let options: Value = serde_json::from_slice(&call.body).unwrap_or_default();
        let remove = || Box::pin(self.remove(context, &options["propagationPolicy"]));
        self.outcome.get_or_init(remove).await.clone()
    }

    async fn remove(&self, context: &Context, policy: &Value) -> Result<(), String> {
        let deadline = Instant::now() + context.helms_timeout;
        self.name_others_objects(context).await;

        for routes in self.waves(context).await {
            let started = Instant::now();
            let remaining = self
                .remove_wave(context, routes.clone(), policy, deadline)
                .await;

            for route in &routes {
                let is_gone = !remaining
                    .iter()
                    .any(|left| left.route.path() == route.path());
                let mut report = context.report.borrow_mut();
                report.add(route, "its deletion", started.elapsed(), is_gone);
            }
            if self.must_go_on {
                for left in remaining {
                    context.note(&format!("{}, and its operator now goes", left.why));
                }
            } else if !remaining.is_empty() {
                return Err(give_up(context, &remaining));
            }
        }
        Ok(())
    }

    /// The lost resources whose operator is lost too, in the order in which they can go.
    async fn waves(&self, context: &Context) -> Vec<Vec<Route>> {
        let mut kinds = HashMap::new();
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();

        for resource in &self.loss.resources {
            let key = (&resource.group, &resource.version, &resource.kind);
            let kind = match kinds.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.look_up(context, resource).await),
            };
            let Some(kind) = kind else {
                continue;
            };

            if kind.loses_conversion || self.loss.loses_operator_of(resource, &kind.plural) {
                waves.entry(resource.wave).or_default().push(Route {
                    verb: Verb::Delete,
                    group: resource.group.clone(),
                    version: resource.version.clone(),
                    namespace: resource.namespace.clone().filter(|_| kind.is_namespaced),
                    plural: kind.plural.clone(),
                    name: resource.name.clone(),
                    labels: None,
                });
            }
        }
        waves.into_values().collect()
    }

    /// Returns `None` for a kind that the cluster does not serve.
    async fn look_up(&self, context: &Context, resource: &LostResource) -> Option<LiveKind> {
        let (group, version) = (url_segment(&resource.group), url_segment(&resource.version));
        let discovery = context
            .api
            .get(&format!("/apis/{group}/{version}"))
            .await
            .object()?;
        let listed = discovery["resources"].items().iter().find(|listed| {
            listed["kind"] == *resource.kind && !listed["name"].text().contains('/')
        })?;

        let plural = listed["name"].text().to_owned();
        let path = definitions::path(&format!("{plural}.{}", resource.group));
        let definition = context.api.get(&path).await.object().unwrap_or_default();
        let converter = address_in(&definition["spec"]["conversion"]["webhook"]["clientConfig"]);

        Some(LiveKind {
            plural,
            is_namespaced: listed["namespaced"] == true,
            loses_conversion: converter.is_some_and(|address| self.loss.has_service(&address)),
        })
    }

    /// Deletes them together, and returns those that are still there at `deadline`.
    async fn remove_wave(
        &self,
        context: &Context,
        mut routes: Vec<Route>,
        policy: &Value,
        deadline: Instant,
    ) -> Vec<Remaining> {
        let progress = context.progress("the operator stays");

        // The first round sends the deletes, and only the next can see what they have done.
        let mut is_first_round = true;
        loop {
            let steps = routes
                .into_iter()
                .map(|route| self.advance(context, route, policy));
            let remaining: Vec<_> = join_all(steps).await.into_iter().flatten().collect();
            if remaining.is_empty() {
                return remaining;
            }

            if !std::mem::take(&mut is_first_round) {
                if Instant::now() >= deadline {
                    return remaining;
                }
                progress.show(&format!("while {}", remaining[0].why));
                sleep(POLL).await;
            }
            routes = remaining.into_iter().map(|left| left.route).collect();
        }
    }

    /// Takes one object a step further. Returns `None` once it is gone, or is not ours to delete.
    async fn advance(&self, context: &Context, route: Route, policy: &Value) -> Option<Remaining> {
        let remaining = |why, is_terminating| {
            Some(Remaining {
                route: route.clone(),
                why,
                is_terminating,
            })
        };

        let reply = context.api.get(&route.path()).await;
        let Some(live) = reply.object() else {
            let why = format!("{route} cannot be read: {reply}");
            return remaining(why, false).filter(|_| reply.is_transient());
        };

        let metadata = &live["metadata"];
        if !self.owner.owns(&live) || !metadata["annotations"][RESOURCE_POLICY].is_null() {
            tracing::debug!("{route} is kept or is not the release's, so it is left to Helm");
            return None;
        }
        if is_terminating(&live) {
            return remaining(describe(&route, &live), true);
        }

        tracing::debug!("deleting {route} before its operator");
        let options =
            json!({"propagationPolicy": policy, "preconditions": {"uid": metadata["uid"]}});
        let delete = Call::new(Method::DELETE, route.path(), options.to_string());
        let reply = delete.exchange(&context.api).await;

        if is_helms_to_handle(&reply, !metadata["finalizers"].items().is_empty()) {
            return None;
        }
        remaining(format!("{route} is not deleted: {reply}"), false)
    }

    /// A CRD takes all objects of its kind with it, and nothing will finalize those of other owners.
    async fn name_others_objects(&self, context: &Context) {
        const MAX_NAMED: usize = 10;

        let look = self.loss.definitions.iter().map(async |name| {
            let definition = context.api.get(&definitions::path(name)).await.object()?;
            let spec = &definition["spec"];
            let mut versions = spec["versions"].items().iter();
            let stored = versions.find(|version| version["storage"] == true)?;

            let parts = [&spec["group"], &stored["name"], &spec["names"]["plural"]];
            let path = parts.map(|part| url_segment(part.text())).join("/");
            let list = context
                .api
                .get(&format!("/apis/{path}?limit=100"))
                .await
                .object()?;

            let others = list["items"]
                .items()
                .iter()
                .filter(|live| !self.owner.owns(live));
            let names: Vec<_> = others.take(MAX_NAMED).map(full_name).collect();
            (!names.is_empty()).then(|| {
                format!(
                    "the CRD {name} goes, and takes objects that are not the release's with it: {}",
                    names.join(", ")
                )
            })
        });
        for note in join_all(look).await.into_iter().flatten() {
            context.note(&note);
        }
    }
}

struct LiveKind {
    plural: String,
    is_namespaced: bool,
    /// Its CRD converts through a lost Service.
    loses_conversion: bool,
}

fn full_name(live: &Value) -> String {
    let name = live["metadata"]["name"].text();
    match live["metadata"]["namespace"].nonempty() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}

/// Whether waiting would gain nothing after this answer to a delete.
///
/// A denial may end when another object of the wave has gone, so that is tried again.
fn is_helms_to_handle(reply: &Reply, has_finalizers: bool) -> bool {
    let message = reply.status_message().unwrap_or_default();
    let lacks_right = reply.code() == Some(403) && message.contains("cannot delete resource");

    // Such an object needs no operator, and Helm may well remove the dead webhook before it.
    let webhook_is_dead = message.contains("failed calling webhook") && !has_finalizers;
    lacks_right || webhook_is_dead
}

/// Tells the user how to go on, and returns one line for Helm.
fn give_up(context: &Context, remaining: &[Remaining]) -> String {
    let mut account =
        String::from("the operator was left running, since its objects have not gone:");
    for left in remaining {
        account += &format!("\n  {}", one_line(&left.why));
    }
    account += "\nSee the operator's log, and run the same command again.\n\
                If the operator is dead for good, plain Helm removes the rest.";

    let stuck: Vec<_> = remaining
        .iter()
        .filter(|left| left.is_terminating)
        .collect();
    if !stuck.is_empty() {
        account += " You can also lift the finalizers, which skips their cleanup:";
    }
    for left in stuck {
        account += &format!("\n  {}", lifting_command(context, &left.route));
    }
    context.account(&account);

    one_line(&remaining[0].why)
}

fn lifting_command(context: &Context, route: &Route) -> String {
    let mut words = vec!["kubectl".to_owned()];
    words.extend(context.kubectl_flags.iter().cloned());
    words.extend(
        route
            .namespace
            .iter()
            .map(|namespace| format!("--namespace={namespace}")),
    );

    let object = format!("{}.{}/{}", route.plural, route.group, route.name);
    let patch = r#"{"metadata":{"finalizers":null}}"#;
    words.extend(["patch", &object, "--type=merge", "-p", patch].map(str::to_owned));

    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
