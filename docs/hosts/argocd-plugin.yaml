apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: helm-webhook-gate
spec:
  parameters:
    static:
      - {name: releaseName}
      - {name: namespace}
      - {name: valueFiles, collectionType: array}
      - {name: ignoreMissingValueFiles, itemType: boolean}
      - {name: values}
      - {name: parameters, collectionType: array}
      - {name: stringParameters, collectionType: array}
      - {name: fileParameters, collectionType: array}
      - {name: kubeVersion}
      - {name: apiVersions, collectionType: array}
      - {name: skipCrds, itemType: boolean}
      - {name: skipTests, itemType: boolean}
      - {name: skipSchemaValidation, itemType: boolean}
      - {name: gateDelivery}
      - {name: gateSyncWave, itemType: number}
      - {name: gateTimeout}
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
        grep -q 'missing *$' "$own/list" || exit 0
        awk -F '\t' '$3 ~ /^https?:/ && !seen[$3]++ { print NR, $3 }' "$own/list" | while read -r number url; do
          helm repo add "repository-$number" "$url"
        done
        helm dependency build
  generate:
    command: [sh, -c]
    args:
      - |
        set -eu
        IFS=''
        fail() { echo "helm-webhook-gate: $*" >&2; exit 1; }

        # A mistyped parameter could rename the release, which pruning would then replace.
        single='RELEASENAME|NAMESPACE|IGNOREMISSINGVALUEFILES|VALUES|KUBEVERSION|SKIP(CRDS|TESTS|SCHEMAVALIDATION)|GATE(DELIVERY|SYNCWAVE|TIMEOUT)'
        lists='(VALUEFILES|(STRING|FILE)?PARAMETERS|APIVERSIONS)_[0-9]+'
        unknown=$(awk -v known="^PARAM_($single|$lists)\$" 'BEGIN { for (name in ENVIRON) if (name ~ /^PARAM_/ && name !~ known) print name }')
        [ -z "$unknown" ] || fail "a parameter has an unknown name, or is not the string or array that it should be: $unknown"

        # Argo CD unpacks the repository into this folder. No file outside it may be read.
        root=$(pwd -P | sed 's|\(/_cmp_server/[^/]*\).*|\1|')
        confine() { case $(realpath -- "$1") in "$root"/*) ;; *) fail "$1 is not a file of the repository" ;; esac; }
        from_root() { case $1 in /*) printf %s "$root$1" ;; *) printf %s "./$1" ;; esac; }

        # Sets "item" to the next one of the array $1, and fails after the last.
        next() { eval "[ -n \"\${PARAM_$1_$index+set}\" ] && item=\$PARAM_$1_$index" && index=$((index + 1)); }

        # Fills in the Application's variables, as a Helm source does. The last dot keeps a final line break.
        expand() {
          expanded=$(TEXT=$1 COMMAS=${2-} awk 'BEGIN {
            for (rest = ENVIRON["TEXT"]; match(rest, /[$]([$]|[A-Za-z0-9_]+|[{][^}]*[}])/); rest = substr(rest, RSTART + RLENGTH)) {
              name = substr(rest, RSTART + 1, RLENGTH - 1); gsub(/[{}]/, "", name)
              text = text substr(rest, 1, RSTART - 1) (name == "$" ? "$" : name ~ /^ARGOCD_APP_/ ? ENVIRON[name] : "")
            }
            text = text rest
            for (at = 1; at <= length(text); at++) {
              letter = substr(text, at, 1)
              if (letter == "," && before != "\\" && ENVIRON["COMMAS"] != "" && text !~ /^[{].*[}]$/) printf "\\"
              printf "%s", before = letter
            }
            printf "." }')
          expanded=${expanded%.}
        }

        set -- "--name-template=${PARAM_RELEASENAME:-${ARGOCD_APP_NAME#*_}}" "--namespace=${PARAM_NAMESPACE:-$ARGOCD_APP_NAMESPACE}"
        [ -z "${PARAM_KUBEVERSION:=${KUBE_VERSION-}}" ] || set -- "$@" "--kube-version=$PARAM_KUBEVERSION"
        [ "${PARAM_SKIPCRDS-}" = true ] || set -- "$@" --include-crds
        [ "${PARAM_SKIPTESTS-}" != true ] || set -- "$@" --skip-tests
        [ "${PARAM_SKIPSCHEMAVALIDATION-}" != true ] || set -- "$@" --skip-schema-validation
        index=0; while next APIVERSIONS; do set -- "$@" "--api-versions=$item"; done
        [ "$index" != 0 ] || [ -z "${KUBE_API_VERSIONS-}" ] || set -- "$@" "--api-versions=$KUBE_API_VERSIONS"

        # Helm splits the value of these flags at each comma, so a path with one could name a second file.
        refuse_comma() { case $1 in *,*) fail "the path $1 has a comma" ;; esac; }
        : "${PARAM_VALUEFILES_0:=${ARGOCD_ENV_VALUES-}}"
        index=0; while next VALUEFILES && [ -n "$item" ]; do
          case $item in '$ARGOCD_APP_'* | '${ARGOCD_APP_'*) ;; '$'*) fail "a plugin cannot read another source's file: $item" ;; esac
          expand "$item"; refuse_comma "$expanded"
          case $expanded in http://* | https://*) set -- "$@" "--values=$expanded"; continue ;; esac
          # It is unquoted because it may be a glob.
          for file in $(from_root "$expanded"); do
            if [ -e "$file" ]; then confine "$file"; refuse_comma "$file"; set -- "$@" "--values=$file"
            elif [ "${PARAM_IGNOREMISSINGVALUEFILES-}" != true ]; then fail "there is no file $file"; fi
          done
        done
        [ -z "${PARAM_VALUES-}" ] || set -- "$@" --values=-

        index=0; while next PARAMETERS; do expand "${item#*=}" escaped; set -- "$@" "--set=${item%%=*}=$expanded"; done
        index=0; while next STRINGPARAMETERS; do expand "${item#*=}" escaped; set -- "$@" "--set-string=${item%%=*}=$expanded"; done
        index=0; while next FILEPARAMETERS; do
          expand "${item#*=}"; file=$(from_root "$expanded"); confine "$file"
          # Helm drops a backslash here, and would read another file than was checked.
          case ${item%%=*}$file in *,* | *\\*) fail "the file parameter $item has a comma or a backslash" ;; esac
          set -- "$@" "--set-file=${item%%=*}=$file"
        done

        # No pipe from Helm: a failed render must fail the sync, not prune the Application.
        rendered=$(printf '%s\n' "${PARAM_VALUES-}" | helm template . "$@")

        set -- --host=argocd
        [ -z "${PARAM_GATEDELIVERY-}" ] || set -- "$@" "--delivery=$PARAM_GATEDELIVERY"
        [ -z "${PARAM_GATETIMEOUT-}" ] || set -- "$@" "--timeout=$PARAM_GATETIMEOUT"
        [ -z "${PARAM_GATESYNCWAVE:=${ARGOCD_ENV_SYNC_WAVE-}}" ] || set -- "$@" "--sync-wave=$PARAM_GATESYNCWAVE"
        printf '%s\n' "$rendered" | webhook-gate "$@"
