//! The pods need a Secret that only a post-install hook makes, and that hook waits for the pods.

use std::collections::HashMap;

use crate::check::Release;
use crate::check::workloads::{flag, words};
use crate::k8s::manifest::{ARGO_HOOK, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let mut sources: HashMap<&str, Vec<Maker>> = HashMap::new();
    let runs_on_install = |it: &&Object| {
        it.hook()
            .is_none_or(|hook| hook.runs_on("pre-install") || hook.runs_on("post-install"))
    };
    for object in release.manifest.objects().filter(runs_on_install) {
        if let Some((name, namespace)) = secret_made_by(object) {
            sources
                .entry(name)
                .or_default()
                .push((object, namespace.or(release.manifest.namespace_of(object))));
        }
    }
    release.per_target(|target| {
        let pods = target
            .workloads
            .iter()
            .filter(|workload| !workload.is_any_hook());
        let needs = pods.flat_map(|workload| {
            workload
                .required_secrets()
                .map(move |name| (*workload, name))
        });
        needs
            .filter_map(|(workload, name)| {
                too_late(target, workload, name, sources.get(name)?, release.manifest)
            })
            .collect::<Vec<_>>()
    })
}

/// An object that makes a Secret, and the Secret's namespace where the stream shows it.
type Maker<'m> = (&'m Object<'m>, Option<&'m str>);

/// The Secret's name, and its namespace where that is not the object's own.
fn secret_made_by<'m>(object: &'m Object) -> Option<(&'m str, Option<&'m str>)> {
    match (object.group(), object.kind()) {
        ("", "Secret") => Some((object.name(), None)),
        ("cert-manager.io", "Certificate") => Some((object.spec()["secretName"].nonempty()?, None)),
        ("batch", "Job") | ("", "Pod") => {
            object
                .containers()
                .filter(|it| words(it).any(|word| word == "create"))
                .find_map(|it| {
                    // A variable there nearly always holds the pod's own namespace.
                    Some((
                        flag(it, "--secret-name")?,
                        flag(it, "--namespace").filter(|it| !it.contains('$')),
                    ))
                })
        }
        _ => None,
    }
}

fn issuer_of<'m>(
    certificate: &Object,
    namespace: &str,
    manifest: &'m Manifest<'m>,
) -> Option<&'m Object<'m>> {
    let reference = &certificate.spec()["issuerRef"];
    let (group, name) = (
        reference["group"].nonempty().unwrap_or("cert-manager.io"),
        reference["name"].text(),
    );
    match reference["kind"].nonempty().unwrap_or("Issuer") {
        kind if kind.contains("Cluster") => manifest.named(group, kind, name).pop(),
        kind => manifest.find(group, kind, namespace, name),
    }
}

fn too_late<'m>(
    target: &Target,
    workload: &'m Object<'m>,
    secret: &str,
    sources: &[Maker<'m>],
    manifest: &'m Manifest<'m>,
) -> Option<Finding<'m>> {
    let namespace = &target.address.namespace;
    let late_part = |source| {
        [Some(source), issuer_of(source, namespace, manifest)]
            .into_iter()
            .flatten()
            .find(|it| is_late(it))
    };
    let own = sources
        .iter()
        .filter(|(_, made_in)| made_in.is_none_or(|it| it == namespace));
    let hook = *own
        .map(|&(source, _)| late_part(source))
        .collect::<Option<Vec<_>>>()?
        .first()?;
    let message = format!(
        "the pods of {workload} cannot start without the Secret {secret}, which needs {hook}, a hook that runs only once they \
         are Ready: an install that waits never ends"
    );
    let finding = Finding::new(
        RuleId::CertificateTooLate,
        Severity::Error,
        hook,
        path!["metadata", "annotations"],
        message,
    );
    Some(
        finding
            .see(
                workload,
                path!["spec", "template", "spec", "volumes"],
                "mounted here",
            )
            .because(format!("{namespace}/{secret}")),
    )
}

fn is_late(object: &Object) -> bool {
    match (object.hook(), object.annotation(ARGO_HOOK)) {
        (_, Some(phases)) if phases.contains("PostSync") => !phases
            .split(',')
            .any(|it| ["PreSync", "Sync"].contains(&it.trim())),
        (hook, _) => {
            hook.is_some_and(|hook| hook.runs_on("post-install") && !hook.runs_on("pre-install"))
        }
    }
}
