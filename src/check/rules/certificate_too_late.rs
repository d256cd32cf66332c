//! The pods need a Secret that only a post-install hook makes, and that hook waits for the pods.

use std::collections::HashMap;

use crate::check::release::Release;
use crate::check::serving::CERT_MANAGER;
use crate::check::workloads::{flag, has_word};
use crate::k8s::manifest::{ARGO_HOOK, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::CertificateTooLate;

/// An object that makes a Secret during an install.
struct Maker<'m> {
    object: &'m Object<'m>,
    secret: &'m str,
    /// The Secret's namespace, where the stream shows it.
    namespace: Option<&'m str>,
}

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let manifest = release.manifest;

    let mut makers: HashMap<&str, Vec<Maker>> = HashMap::new();
    for object in manifest.objects().filter(|object| is_in_install(object)) {
        if let Some(maker) = Maker::of(object, manifest) {
            makers.entry(maker.secret).or_default().push(maker);
        }
    }

    release.per_target(|target| {
        let namespace = &target.address.namespace;
        let workloads = target.workloads.iter();

        let mut findings = Vec::new();
        for workload in workloads.filter(|workload| !workload.is_any_hook()) {
            for secret in workload.required_secrets() {
                if let Some(makers) = makers.get(secret)
                    && let Some(hook) = awaited_hook(makers, namespace, manifest)
                {
                    findings.push(finding(hook, workload, namespace, secret));
                }
            }
        }
        findings
    })
}

fn is_in_install(object: &Object) -> bool {
    object
        .hook()
        .is_none_or(|hook| hook.runs_on("pre-install") || hook.runs_on("post-install"))
}

impl<'m> Maker<'m> {
    fn of(object: &'m Object<'m>, manifest: &'m Manifest<'m>) -> Option<Self> {
        let (secret, other_namespace) = match (object.group(), object.kind()) {
            ("", "Secret") => (object.name(), None),
            (CERT_MANAGER, "Certificate") => (object.spec()["secretName"].nonempty()?, None),
            ("batch", "Job") | ("", "Pod") => secret_of_certgen(object)?,
            _ => return None,
        };

        Some(Self {
            object,
            secret,
            namespace: other_namespace.or(manifest.namespace_of(object)),
        })
    }
}

/// The Secret that `certgen create` makes, and its namespace if the command line names one.
fn secret_of_certgen<'m>(job: &'m Object) -> Option<(&'m str, Option<&'m str>)> {
    job.containers()
        .filter(|container| has_word(container, "create"))
        .find_map(|container| {
            // A variable there nearly always holds the pod's own namespace.
            let namespace = flag(container, "--namespace").filter(|name| !name.contains('$'));
            Some((flag(container, "--secret-name")?, namespace))
        })
}

/// The late hook that the Secret in `namespace` waits for, unless one of its makers needs none.
fn awaited_hook<'m>(
    makers: &[Maker<'m>],
    namespace: &str,
    manifest: &'m Manifest<'m>,
) -> Option<&'m Object<'m>> {
    let mut first_hook = None;
    for maker in makers {
        if maker.namespace.is_some_and(|own| own != namespace) {
            continue;
        }

        let hook = if is_late(maker.object) {
            maker.object
        } else {
            issuer_of(maker.object, namespace, manifest).filter(|issuer| is_late(issuer))?
        };
        first_hook.get_or_insert(hook);
    }
    first_hook
}

fn issuer_of<'m>(
    certificate: &Object,
    namespace: &str,
    manifest: &'m Manifest<'m>,
) -> Option<&'m Object<'m>> {
    let reference = &certificate.spec()["issuerRef"];
    let group = reference["group"].nonempty().unwrap_or(CERT_MANAGER);
    let kind = reference["kind"].nonempty().unwrap_or("Issuer");
    let name = reference["name"].text();

    if kind.contains("Cluster") {
        manifest.named(group, kind, name).pop()
    } else {
        manifest.find(group, kind, namespace, name)
    }
}

/// Whether a first install creates `object` only after the ordinary objects are Ready.
fn is_late(object: &Object) -> bool {
    if let Some(phases) = object.annotation(ARGO_HOOK)
        && phases.contains("PostSync")
    {
        let is_early = |phase: &str| matches!(phase.trim(), "PreSync" | "Sync");
        return !phases.split(',').any(is_early);
    }

    object
        .hook()
        .is_some_and(|hook| hook.runs_on("post-install") && !hook.runs_on("pre-install"))
}

fn finding<'m>(
    hook: &'m Object<'m>,
    workload: &'m Object<'m>,
    namespace: &str,
    secret: &str,
) -> Finding<'m> {
    let message = format!(
        "the pods of {workload} cannot start without the Secret {secret}, which needs {hook}, a \
         hook that runs only once they are Ready: an install that waits never ends"
    );
    let annotations = path!["metadata", "annotations"];
    let volumes = path!["spec", "template", "spec", "volumes"];

    Finding::new(RULE, Severity::Error, hook, annotations, message)
        .see(workload, volumes, "mounted here")
        .because(format!("{namespace}/{secret}"))
}
