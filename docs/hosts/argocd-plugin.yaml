apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: helm-webhook-gate
spec:
  init:
    command: [sh, -c]
    args:
      # With a Chart.lock, Helm fetches only from repositories that it has been told of. Each run has its own list.
      - |
        set -eu
        own=$(mktemp -d)
        trap 'rm -rf "$own"' EXIT
        export HELM_REPOSITORY_CONFIG="$own/repositories.yaml" HELM_REPOSITORY_CACHE="$own"
        helm dependency list --max-col-width=4096 >"$own/list"
        awk -F '\t' '$3 ~ /^https?:/ && !seen[$3]++ { print NR, $3 }' "$own/list" | while read -r number url; do
          helm repo add "repository-$number" "$url"
        done
        helm dependency build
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
