//! What Git shows of the cluster's helm-controller.

use crate::flux::model::instance;
use crate::k8s::manifest::{Object, View};
use crate::repo::versions;
use crate::settings::hosts::Controller;

/// The first version of Flux whose helm-controller runs a hook that a post-renderer adds.
const FLUX_WITH_REAL_HOOKS: &str = "2.8.0";

#[derive(Default)]
pub(super) struct Installed {
    pub version: Option<Controller>,
    pub retries_by_default: bool,
    /// The service account of each release that names none, as under Flux's multi-tenancy lockdown.
    pub default_account: Option<String>,
}

impl Installed {
    /// Reads the controller's Deployment, or the FluxInstance that makes it.
    pub(super) fn among<'m>(objects: impl Iterator<Item = &'m Object<'m>>) -> Self {
        let mut installed = Self::default();
        for object in objects {
            installed.read_deployment(object);
            installed.read_instance(object);
        }
        installed
    }

    fn read_deployment(&mut self, object: &Object) {
        for container in object.containers() {
            let Some((_, tag)) = container["image"].text().split_once("/helm-controller:") else {
                continue;
            };

            self.version = tag.parse().ok();
            for argument in container["args"].items().iter().map(View::text) {
                self.retries_by_default |= argument.contains("DefaultToRetryOnFailure=true");
                if let Some(account) = argument.strip_prefix("--default-service-account=") {
                    self.default_account = Some(account.to_owned());
                }
            }
        }
    }

    fn read_instance(&mut self, object: &Object) {
        let spec = instance::spec_in(&object.value);
        if let Some(range) = spec["distribution"]["version"].scalar()
            && versions::ends_before(&range, FLUX_WITH_REAL_HOOKS)
        {
            self.version = Some(Controller::OrdinaryObjects);
        }

        self.retries_by_default |=
            spec["kustomize"].any_text(&|text| text.contains("DefaultToRetryOnFailure=true"));
        if spec["cluster"]["multitenant"].is_true() {
            let account = spec["cluster"]["tenantDefaultServiceAccount"]
                .nonempty()
                .unwrap_or("default");
            self.default_account = Some(account.to_owned());
        }
    }
}
