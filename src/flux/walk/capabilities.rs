//! The built-in kinds that a cluster tells a chart of. `helm template` knows only their groups and versions.

/// Each line has an API version and its kinds.
const BUILT_IN: &str = "\
v1 ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate \
   ReplicationController ResourceQuota Secret Service ServiceAccount
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration ValidatingWebhookConfiguration
apiextensions.k8s.io/v1 CustomResourceDefinition
apiregistration.k8s.io/v1 APIService
apps/v1 ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet
authentication.k8s.io/v1 TokenReview
authorization.k8s.io/v1 SelfSubjectAccessReview SubjectAccessReview
autoscaling/v1 HorizontalPodAutoscaler
autoscaling/v2 HorizontalPodAutoscaler
batch/v1 CronJob Job
certificates.k8s.io/v1 CertificateSigningRequest
coordination.k8s.io/v1 Lease
discovery.k8s.io/v1 EndpointSlice
events.k8s.io/v1 Event
networking.k8s.io/v1 Ingress IngressClass NetworkPolicy
node.k8s.io/v1 RuntimeClass
policy/v1 PodDisruptionBudget
rbac.authorization.k8s.io/v1 ClusterRole ClusterRoleBinding Role RoleBinding
scheduling.k8s.io/v1 PriorityClass
storage.k8s.io/v1 CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment";

/// The same for what came after Kubernetes 1.25, with the minor version that brought it.
const ADDED: [(u32, &str); 4] = [
    (
        29,
        "flowcontrol.apiserver.k8s.io/v1 FlowSchema PriorityLevelConfiguration",
    ),
    (
        30,
        "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    (33, "networking.k8s.io/v1 IPAddress ServiceCIDR"),
    (
        34,
        "resource.k8s.io/v1 DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    ),
];

/// The entries of `Capabilities.APIVersions`, such as `apps/v1` and `apps/v1/Deployment`.
pub(super) fn built_in(kube_version: &str) -> Vec<String> {
    let minor = kube_version
        .split('.')
        .nth(1)
        .and_then(|number| number.parse().ok())
        .unwrap_or(u32::MAX);
    let added = ADDED
        .iter()
        .filter(|(since, _)| *since <= minor)
        .map(|(_, line)| *line);

    let mut entries = Vec::new();
    for line in BUILT_IN.lines().chain(added) {
        let (api_version, kinds) = line.split_once(' ').unwrap_or_default();
        entries.push(api_version.to_owned());
        entries.extend(kinds.split(' ').map(|kind| format!("{api_version}/{kind}")));
    }
    entries
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kind_comes_with_its_version_of_kubernetes() {
        let has = |version, entry: &str| super::built_in(version).iter().any(|own| own == entry);
        let policy = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy";

        assert!(has("1.29.3", "v1/ReplicationController") && !has("1.29.3", policy));
        assert!(has("v1.30", policy));
    }
}
