# Operators whose webhook configuration a post-renderer cannot see. docs/configuration.md has the keys.
- name: Kyverno
  serviceEnv: KYVERNO_SVC
  serviceLabels: {app.kubernetes.io/component: admission-controller}
  configurations:
    - {kind: ValidatingWebhookConfiguration, name: kyverno-policy-validating-webhook-cfg}
- name: Kyverno
  serviceEnv: KYVERNO_SVC
- name: Longhorn
  serviceLabels: {app: longhorn-admission-webhook}
  workloadLabels: {app: longhorn-manager}
  configurations:
    - {kind: ValidatingWebhookConfiguration, name: longhorn-webhook-validator}
    - {kind: MutatingWebhookConfiguration, name: longhorn-webhook-mutator}
- name: Crossplane
  serviceEnv: WEBHOOK_SERVICE_NAME
  serviceLabels: {app.kubernetes.io/component: cloud-infrastructure-controller}
- name: Capsule
  image: capsule
  port: admission
- name: Envoy Gateway
  serviceLabels: {control-plane: envoy-gateway}
  port: webhook
