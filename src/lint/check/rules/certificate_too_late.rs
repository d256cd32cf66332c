//! The pods need a Secret that only a post-install hook makes, and that hook waits for the pods.

use std::collections::HashMap;

use crate::k8s::manifest::{ARGO_HOOK, Manifest, Object, View};
use crate::lint::check::Release;
use crate::lint::check::workloads::{flag, words};
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let mut sources: HashMap<&str, Vec<&Object>> = HashMap::new();
    for object in release.manifest.objects().filter(|it| it.is_installed()) {
        secret_made_by(object).into_iter().for_each(|name| sources.entry(name).or_default().push(object));
    }
    release.per_target(|target| {
        let pods = target.workloads.iter().filter(|workload| !workload.is_any_hook());
        let needs = pods.flat_map(|workload| workload.required_secrets().map(move |name| (*workload, name)));
        needs
            .filter_map(|(workload, name)| too_late(target, workload, name, sources.get(name)?, release.manifest))
            .collect::<Vec<_>>()
    })
}

fn secret_made_by<'m>(object: &'m Object) -> Option<&'m str> {
    match (object.group(), object.kind()) {
        ("", "Secret") => Some(object.name()),
        ("cert-manager.io", "Certificate") => object.spec()["secretName"].nonempty(),
        ("batch", "Job") => object
            .containers()
            .filter(|it| words(it).any(|word| word == "create"))
            .find_map(|it| flag(it, "--secret-name")),
        _ => None,
    }
}

fn too_late<'m>(
    target: &Target,
    workload: &'m Object<'m>,
    secret: &str,
    sources: &[&'m Object<'m>],
    manifest: &'m Manifest<'m>,
) -> Option<Finding<'m>> {
    let namespace = &target.address.namespace;
    let late_part = |source: &'m Object<'m>| {
        let reference = &source.spec()["issuerRef"];
        let issuer = manifest.find(
            "cert-manager.io",
            reference["kind"].nonempty().unwrap_or("Issuer"),
            namespace,
            reference["name"].text(),
        );
        [Some(source), issuer].into_iter().flatten().find(|it| is_late(it))
    };
    let own = sources.iter().filter(|source| manifest.may_be_in(source, namespace));
    let hook = *own.map(|source| late_part(source)).collect::<Option<Vec<_>>>()?.first()?;
    let message = format!(
        "the pods of {workload} cannot start without the Secret {secret}, which needs {hook}, a hook that runs only once they \
         are Ready: an install that waits never ends"
    );
    let finding =
        Finding::new(RuleId::CertificateTooLate, Severity::Error, hook, path!["metadata", "annotations"], message);
    Some(
        finding
            .see(workload, path!["spec", "template", "spec", "volumes"], "mounted here")
            .because(format!("{namespace}/{secret}")),
    )
}

fn is_late(object: &Object) -> bool {
    match (object.hook(), object.annotation(ARGO_HOOK)) {
        (_, Some(phases)) if phases.split(',').all(|phase| phase.trim() == "PostSync") => true,
        (hook, _) => hook.is_some_and(|hook| hook.runs_on("post-install") && !hook.runs_on("pre-install")),
    }
}
