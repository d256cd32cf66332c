//! Who supplies a configuration's caBundle, as far as the stream shows.

use std::collections::BTreeSet;

use serde::Serialize;

use super::rights::Bindings;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Dial, Labels, Manifest, Object, View};

pub(crate) const INJECT_FROM_CERTIFICATE: &str = "cert-manager.io/inject-ca-from";
pub(crate) const INJECT_FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";
const INJECT_APISERVER_CA: &str = "cert-manager.io/inject-apiserver-ca";
const INJECT_OPENSHIFT_CA: [&str; 2] = [
    "service.beta.openshift.io/inject-cabundle",
    "service.alpha.openshift.io/inject-cabundle",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CaSource {
    Inline,
    CertManager,
    Openshift,
    Hook,
    /// A workload of the release has the right to update the configuration.
    Operator,
    /// An APIService with `insecureSkipTLSVerify`.
    Unverified,
    Unknown,
}

/// What in the release could write a caBundle.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    has_writing_hook: bool,
    /// Kinds that a long-running workload may update.
    updatable: BTreeSet<ConfigurationKind>,
    /// Those for which its right is more than a blanket one, such as cluster-admin.
    meant_to_be_updated: BTreeSet<ConfigurationKind>,
}

impl Evidence {
    pub(super) fn given(manifest: &Manifest, bindings: &Bindings) -> Self {
        let mut evidence = Self::default();
        for object in manifest.objects() {
            if object.is_any_hook() {
                evidence.has_writing_hook |= object.is_installed() && may_write_ca(object);
            } else if object.pod().is_some() {
                // kustomize moves a binding's subjects to the new namespace only after we have run, so the name alone counts.
                let rights = bindings.of(object, None);
                evidence.updatable.extend(&rights.updates);
                evidence
                    .meant_to_be_updated
                    .extend(&rights.is_meant_to_update);
            }
        }
        evidence
    }

    /// Whether something in the release may replace a caBundle that the render shows.
    pub(crate) fn may_rewrite(&self, dial: &Dial) -> bool {
        self.has_writing_hook || self.updatable.contains(&dial.kind)
    }

    pub(crate) fn may_update(&self, kind: ConfigurationKind) -> bool {
        self.updatable.contains(&kind)
    }

    pub(crate) fn is_meant_to_update(&self, kind: ConfigurationKind) -> bool {
        self.meant_to_be_updated.contains(&kind)
    }

    pub(crate) fn source_of(&self, dial: &Dial) -> CaSource {
        let has = |annotation| dial.object.annotation(annotation).is_some();
        let is_on = |annotation| {
            dial.object
                .annotation(annotation)
                .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        let asks_cert_manager =
            has(INJECT_FROM_CERTIFICATE) || has(INJECT_FROM_SECRET) || is_on(INJECT_APISERVER_CA);

        if dial.skips_verification() {
            CaSource::Unverified
        } else if asks_cert_manager {
            CaSource::CertManager
        } else if INJECT_OPENSHIFT_CA.into_iter().any(is_on) {
            CaSource::Openshift
        } else if dial.ca_bundle().is_some() {
            CaSource::Inline
        } else if self.has_writing_hook {
            CaSource::Hook
        } else if self.updatable.contains(&dial.kind) {
            CaSource::Operator
        } else {
            CaSource::Unknown
        }
    }
}

/// The annotations by which `configuration` asks an injector for its caBundle.
pub(crate) fn injector_annotations(configuration: &Object) -> Labels {
    let keys = [
        INJECT_FROM_CERTIFICATE,
        INJECT_FROM_SECRET,
        INJECT_APISERVER_CA,
    ];

    keys.into_iter()
        .chain(INJECT_OPENSHIFT_CA)
        .filter_map(|key| Some((key.to_owned(), configuration.annotation(key)?)))
        .collect()
}

/// Whether this Job or Pod shows a sign of writing certificates or caBundles.
pub(crate) fn may_write_ca(hook: &Object) -> bool {
    const SIGNS: [&str; 7] = [
        "cabundle",
        "ca-bundle",
        "ca_bundle",
        "certgen",
        "webhookconfiguration",
        "--webhook-name",
        "openssl",
    ];
    let has_sign = |text: &str| {
        let text = text.to_ascii_lowercase();
        SIGNS.iter().any(|sign| text.contains(sign))
    };

    matches!(hook.kind(), "Job" | "Pod")
        && hook
            .containers()
            .any(|container| container.any_text(&has_sign))
}
