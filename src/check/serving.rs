//! Which certificate a target will serve, as far as the render shows.

use std::collections::HashMap;

use serde_json::Value;

use super::workloads::{flag, has_word, mounted_secrets};
use crate::k8s::manifest::{Labels, Manifest, Object, View};
use crate::k8s::pki::{self, Certificates};
use crate::syntax::yaml::{Step, path};
use crate::targets::{INJECT_FROM_CERTIFICATE, Target};

/// The API group of Certificates and their issuers.
pub(super) const CERT_MANAGER: &str = "cert-manager.io";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Issuer {
    CertManager,
    /// kube-webhook-certgen, which leaves an existing Secret as it is.
    Certgen,
    /// The chart itself, so that the chain stands in the render.
    Rendered(Certificates),
}

/// The certificate in one Secret.
#[derive(Clone, Debug)]
pub(super) struct Serving<'m> {
    /// The object that decides its names: a Certificate, the Secret itself, or certgen's Job.
    pub object: &'m Object<'m>,
    /// The place in `object` that a finding points at.
    pub path: Vec<Step<'static>>,
    pub secret: String,
    pub names: Vec<String>,
    pub issuer: Issuer,
}

impl<'m> Serving<'m> {
    fn made_by(object: &'m Object<'m>) -> Option<Self> {
        match (object.group(), object.kind()) {
            (CERT_MANAGER, "Certificate") => Some(from_certificate(object)),
            ("", "Secret") => from_secret(object),
            (_, "Job") => from_certgen(object),
            _ => None,
        }
    }

    pub(super) fn covers(&self, host: &str) -> bool {
        pki::check_names(self.names.clone(), host).is_ok()
    }

    pub(super) fn chain(&self) -> Option<&Certificates> {
        match &self.issuer {
            Issuer::Rendered(chain) => Some(chain),
            _ => None,
        }
    }

    /// Whether a configuration of `target` takes its CA from this very Certificate.
    pub(super) fn is_named_by(&self, target: &Target) -> bool {
        self.issuer == Issuer::CertManager
            && injected_from(target).any(|name| name == self.object.name())
    }
}

/// The names of the Certificates in the target's namespace from which its configurations get their CA.
fn injected_from(target: &Target) -> impl Iterator<Item = String> {
    target.dials.iter().filter_map(|(dial, _)| {
        let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;
        let (namespace, name) = reference.split_once('/')?;
        (namespace == target.address.namespace).then(|| name.to_owned())
    })
}

/// Every certificate in a render, by the name of its Secret.
pub(super) struct Index<'m> {
    manifest: &'m Manifest<'m>,
    by_secret: HashMap<String, Vec<Serving<'m>>>,
}

impl<'m> Index<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut by_secret: HashMap<_, Vec<_>> = HashMap::new();
        for serving in manifest.objects().filter_map(Serving::made_by) {
            let secret = serving.secret.clone();
            by_secret.entry(secret).or_default().push(serving);
        }

        Self {
            manifest,
            by_secret,
        }
    }

    /// The certificates that the target's pods mount. Failing that, the one that its CA comes from.
    pub(super) fn of(&self, target: &Target) -> Vec<Serving<'m>> {
        let namespace = &target.address.namespace;

        let mounted: Vec<_> = mounted_secrets(target)
            .into_iter()
            .filter_map(|secret| self.by_secret.get(secret))
            .flatten()
            .filter(|serving| self.manifest.may_be_in(serving.object, namespace))
            .cloned()
            .collect();
        if !mounted.is_empty() {
            return mounted;
        }

        for name in injected_from(target) {
            let named = self
                .manifest
                .find(CERT_MANAGER, "Certificate", namespace, &name);
            if let Some(certificate) = named
                && !certificate.spec()["isCA"].is_true()
            {
                return vec![from_certificate(certificate)];
            }
        }
        Vec::new()
    }

    /// Whether the pods mount a Secret that is filled later, and so may hold the real certificate.
    pub(super) fn has_blind_spot(&self, target: &Target) -> bool {
        let namespace = &target.address.namespace;
        let is_empty = |secret: &Object| secret.data().values().all(String::is_empty);

        mounted_secrets(target)
            .into_iter()
            .filter(|name| !self.by_secret.contains_key(*name))
            .map(|name| self.manifest.find("", "Secret", namespace, name))
            .any(|secret| secret.is_none_or(is_empty))
    }
}

fn from_certificate<'m>(certificate: &'m Object<'m>) -> Serving<'m> {
    let spec = certificate.spec();
    let names = spec["dnsNames"].items().iter().filter_map(View::scalar);

    Serving {
        object: certificate,
        path: path!["spec", "dnsNames"],
        secret: spec["secretName"].text().to_owned(),
        names: names.collect(),
        issuer: Issuer::CertManager,
    }
}

fn from_secret<'m>(secret: &'m Object<'m>) -> Option<Serving<'m>> {
    let chain = server_chain(&secret.data())?;

    Some(Serving {
        object: secret,
        path: path!["metadata", "name"],
        secret: secret.name().to_owned(),
        names: chain.dns_names(),
        issuer: Issuer::Rendered(chain),
    })
}

fn server_chain(data: &Labels) -> Option<Certificates> {
    if let Some(pem) = data.get("tls.crt") {
        let chain = Certificates::from_pem(pem.as_bytes());
        if !chain.is_empty() {
            return Some(chain);
        }
    }

    // Under another key, only a certificate with DNS names is taken for a server's.
    data.iter()
        .filter(|(key, _)| !key.starts_with("ca"))
        .map(|(_, pem)| Certificates::from_pem(pem.as_bytes()))
        .find(|chain| !chain.dns_names().is_empty())
}

fn from_certgen<'m>(job: &'m Object<'m>) -> Option<Serving<'m>> {
    job.containers().enumerate().find_map(|(index, container)| {
        if !has_word(container, "create") {
            return None;
        }

        let hosts = expanded(flag(container, "--host")?, container, job)?;
        let names = hosts.split(',').map(|host| host.trim().to_owned());
        Some(Serving {
            object: job,
            path: path!["spec", "template", "spec", "containers", index, "args"],
            secret: flag(container, "--secret-name")?.to_owned(),
            names: names.collect(),
            issuer: Issuer::Certgen,
        })
    })
}

/// Expands variables such as `$(POD_NAMESPACE)`, as the kubelet does. Returns `None` if the render
/// does not show the value of one.
fn expanded(argument: &str, container: &Value, job: &Object) -> Option<String> {
    let mut text = argument.to_owned();
    for variable in container["env"].items() {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].text() {
            "metadata.namespace" => job.namespace(),
            _ => variable["value"].as_str(),
        };
        if let Some(value) = value {
            text = text.replace(&format!("$({})", variable["name"].text()), value);
        }
    }

    (!text.contains('$')).then_some(text)
}
