apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: helm-webhook-gate
spec:
  init:
    command: [helm, dependency, build]
  generate:
    command: [sh, -c]
    args:
      # No pipe from Helm: a failed render must fail the sync, not prune the application.
      - |
        set -eu
        rendered=$(helm template "${ARGOCD_APP_NAME#*_}" . --namespace "$ARGOCD_APP_NAMESPACE" --include-crds \
          ${KUBE_VERSION:+"--kube-version=$KUBE_VERSION"} ${KUBE_API_VERSIONS:+"--api-versions=$KUBE_API_VERSIONS"} \
          ${ARGOCD_ENV_VALUES:+"--values=$ARGOCD_ENV_VALUES"})
        printf '%s\n' "$rendered" | webhook-gate --host argocd ${ARGOCD_ENV_SYNC_WAVE:+"--sync-wave=$ARGOCD_ENV_SYNC_WAVE"}
