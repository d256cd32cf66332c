//! Which certificate a target will serve, as far as the render shows.

use std::collections::{BTreeSet, HashMap};

use super::workloads;
use crate::k8s::manifest::{Manifest, Object, View};
use crate::k8s::pki::{self, Certificates};
use crate::syntax::yaml::Step;
use crate::syntax::yaml::path;
use crate::targets::{INJECT_FROM_CERTIFICATE, Target};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Issuer {
    CertManager,
    /// kube-webhook-certgen, which leaves an existing Secret as it is.
    Certgen,
    Rendered(Certificates),
}

/// A Secret's certificate, and the object that decides its names.
#[derive(Clone, Debug)]
pub(super) struct Serving<'m> {
    pub object: &'m Object<'m>,
    pub path: Vec<Step<'static>>,
    pub secret: String,
    pub names: Vec<String>,
    pub issuer: Issuer,
}

impl Serving<'_> {
    pub(super) fn covers(&self, host: &str) -> bool {
        pki::check_names(self.names.clone(), host).is_ok()
    }

    pub(super) fn chain(&self) -> Option<&Certificates> {
        if let Issuer::Rendered(chain) = &self.issuer {
            Some(chain)
        } else {
            None
        }
    }

    /// A configuration of `target` takes its CA from this very Certificate.
    pub(super) fn is_named_by(&self, target: &Target) -> bool {
        self.issuer == Issuer::CertManager
            && injected_from(target).any(|name| name == self.object.name())
    }
}

fn injected_from(target: &Target) -> impl Iterator<Item = String> {
    let references = target
        .dials
        .iter()
        .filter_map(|(dial, _)| dial.object.annotation(INJECT_FROM_CERTIFICATE));
    references.filter_map(|reference| {
        Some(
            reference
                .strip_prefix(&target.address.namespace)?
                .strip_prefix('/')?
                .to_owned(),
        )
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
        for serving in manifest.objects().filter_map(|it| {
            from_certificate(it)
                .or_else(|| from_secret(it))
                .or_else(|| from_certgen(it))
        }) {
            by_secret
                .entry(serving.secret.clone())
                .or_default()
                .push(serving);
        }
        Self {
            manifest,
            by_secret,
        }
    }

    /// The certificates that the target's pods mount. Failing that, the one that its CA comes from.
    pub(super) fn of(&self, target: &Target) -> Vec<Serving<'m>> {
        let namespace = &target.address.namespace;
        let mounted = mounted_secrets(target)
            .into_iter()
            .filter_map(|secret| self.by_secret.get(secret))
            .flatten();
        let found: Vec<_> = mounted
            .filter(|serving| self.manifest.may_be_in(serving.object, namespace))
            .cloned()
            .collect();
        if !found.is_empty() {
            return found;
        }
        let named = injected_from(target).filter_map(|name| {
            self.manifest
                .find("cert-manager.io", "Certificate", namespace, &name)
        });
        named
            .filter(|certificate| !certificate.spec()["isCA"].is_true())
            .filter_map(from_certificate)
            .take(1)
            .collect()
    }

    /// Whether the pods mount a Secret that is filled later, and so may hold the real certificate.
    pub(super) fn has_blind_spot(&self, target: &Target) -> bool {
        mounted_secrets(target)
            .into_iter()
            .filter(|name| !self.by_secret.contains_key(*name))
            .any(|name| {
                let secret = self
                    .manifest
                    .find("", "Secret", &target.address.namespace, name);
                secret.is_none_or(|secret| secret.data().values().all(String::is_empty))
            })
    }
}

pub(super) fn mounted_secrets<'m>(target: &Target<'m>) -> BTreeSet<&'m str> {
    let volumes = target
        .workloads
        .iter()
        .filter_map(|workload| workload.pod())
        .flat_map(|pod| pod["spec"]["volumes"].items());
    let names = volumes.flat_map(|volume| {
        let projected = volume["projected"]["sources"]
            .items()
            .iter()
            .map(|source| &source["secret"]["name"]);
        projected.chain([&volume["secret"]["secretName"]])
    });
    names.filter_map(View::nonempty).collect()
}

fn from_certificate<'m>(object: &'m Object<'m>) -> Option<Serving<'m>> {
    let spec = object
        .is("cert-manager.io", "Certificate")
        .then(|| object.spec())?;
    let names = spec["dnsNames"]
        .items()
        .iter()
        .filter_map(View::scalar)
        .collect();
    Some(Serving {
        object,
        path: path!["spec", "dnsNames"],
        secret: spec["secretName"].text().to_owned(),
        names,
        issuer: Issuer::CertManager,
    })
}

fn from_secret<'m>(object: &'m Object<'m>) -> Option<Serving<'m>> {
    let entries = object.is("", "Secret").then(|| object.data())?;
    // Under another key, only a certificate with DNS names is taken for a server's.
    let chain = |pem: &String| {
        Some(Certificates::from_pem(pem.as_bytes())).filter(|chain| !chain.is_empty())
    };
    let other = || {
        entries
            .iter()
            .filter(|(key, _)| !key.starts_with("ca"))
            .filter_map(|(_, pem)| chain(pem))
            .find(|it| !it.dns_names().is_empty())
    };
    let chain = entries.get("tls.crt").and_then(chain).or_else(other)?;
    Some(Serving {
        object,
        path: path!["metadata", "name"],
        secret: object.name().to_owned(),
        names: chain.dns_names(),
        issuer: Issuer::Rendered(chain),
    })
}

fn from_certgen<'m>(object: &'m Object<'m>) -> Option<Serving<'m>> {
    object
        .containers()
        .filter(|_| object.kind() == "Job")
        .enumerate()
        .find_map(|(index, container)| {
            let flag = |name| workloads::flag(container, name);
            let mut hosts = flag("--host")
                .filter(|_| workloads::words(container).any(|word| word == "create"))?
                .to_owned();
            // Charts write `$(POD_NAMESPACE)`, which the kubelet expands.
            for variable in container["env"].items() {
                let is_namespace =
                    variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace";
                if let Some(value) = if is_namespace {
                    object.namespace()
                } else {
                    variable["value"].as_str()
                } {
                    hosts = hosts.replace(&format!("$({})", variable["name"].text()), value);
                }
            }
            let names = hosts
                .split(',')
                .map(|host| host.trim().to_owned())
                .collect();
            let path = path!["spec", "template", "spec", "containers", index, "args"];
            Some(Serving {
                object,
                path,
                secret: flag("--secret-name")?.to_owned(),
                names,
                issuer: Issuer::Certgen,
            })
            .filter(|_| !hosts.contains('$'))
        })
}
