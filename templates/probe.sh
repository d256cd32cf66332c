#!/bin/sh
# The default probe. It needs only busybox and curl.
#
# Each argument is one check: STAGE NAMESPACE SERVICE PORT DETAIL... (src/gate/script.rs).
# Variables take no braces here, and no dollar sign is doubled: Flux and the kubelet would expand them.
set -f
account=/var/run/secrets/kubernetes.io/serviceaccount
case $KUBERNETES_SERVICE_HOST in
  *:*) server="[""$KUBERNETES_SERVICE_HOST]" ;;
  *) server=$KUBERNETES_SERVICE_HOST ;;
esac
started=$(date +%s) pods=1
[ -z "$PROXY_ONLY" ] || pods=3
trap 'exit 143' TERM

elapsed() { echo $(($(date +%s) - started)); }
log() { printf '%4ss %s\n' "$(elapsed)" "$*"; }

# A check ends with one of these, or with none if it is proved.
fault() { verdict=fault cause=$1 remedy=$2; }  # holds the gate
blind() { verdict=blind cause=$1 remedy=$2; }  # is tried until the limit, then unproved
slow() { verdict=slow cause=$1 remedy=$2; }    # is tried for half the limit, then unproved
unproved() { verdict=unproved cause=$1 remedy=$2; }

get() {
  : >/tmp/body
  reply=$(curl -gsS -m 5 --noproxy '*' --path-as-is --cacert $account/ca.crt -H "Authorization: Bearer $(cat $account/token)" \
    -o /tmp/body -w '%{http_code} %{time_appconnect}' "https://$server:$KUBERNETES_SERVICE_PORT$1" 2>/tmp/error)
  code=$(echo "$reply" | cut -d' ' -f1)
  # Only the apiserver's kind of answer has a message. Any other body is the backend's.
  message=
  if grep -q '"kind": *"Status"' /tmp/body; then
    message=$(sed -n 's/^  "message": "\(.*\)",*$/\1/p' /tmp/body | sed 's/\\"/"/g')
  fi
}
no_answer() { echo "the apiserver gave no answer to the gate: $code $message$(cat /tmp/error)"; }
check_access="Check the gate's RBAC, and that a NetworkPolicy lets its pod reach the apiserver (--network-policy)."
check_firewall="A firewall between the control plane and the pods usually causes this: open the webhook's container port."
check_pods="See whether the webhook's pods run and listen on the Service's targetPort: kubectl describe and logs."

# Leaves one "path value" line in /tmp/object for each scalar.
fetch() {
  get "$1?pretty=true"
  [ "$code" = 200 ] || return
  awk '{ depth = (match($0, /[^ ]/) - 1) / 2; value = substr($0, RSTART); sub(/,$/, "", value) }
    depth == 0 || value ~ /^[]}]$/ { next }
    { if (match(value, /^"[^"]*": /)) { key = substr(value, 2, RLENGTH - 4); value = substr(value, RLENGTH + 1) } else key = item[depth]++
      path[depth] = path[depth - 1] "." key; item[depth + 1] = 0; gsub(/"/, "", value); print path[depth], value }' /tmp/body >/tmp/object
}
field() { awk -v path="$1" -v value="$2" '$1 == path { value = $2 } END { print value }' /tmp/object; }

rollout() {
  [ $# != 0 ] || { unproved "no workload is known to back it" "Nothing, if something else runs its pods."; return; }
  if ! fetch "/apis/apps/v1/namespaces/$namespace/$1/$2"; then
    [ "$code" = 404 ] && fault "$1/$2 does not exist" "Check that nothing renames it after the gate is made." && return
    blind "$(no_answer)" "$check_access"; return
  fi
  wanted=$(field .spec.replicas 1) total=$(field .status.replicas 0)
  updated=$(field .status.updatedReplicas 0) ready=$(field .status.readyReplicas 0)
  if [ "$1" = daemonsets ]; then
    wanted=$(field .status.desiredNumberScheduled 0) total=$wanted
    updated=$(field .status.updatedNumberScheduled 0) ready=$(field .status.numberReady 0)
  fi
  [ "$wanted" -le "$pods" ] || pods=$wanted
  counts="$1/$2 has $updated new pods of $total, and $ready ready of $wanted wanted"
  if [ "$(field .status.observedGeneration 0)" -lt "$(field .metadata.generation 0)" ]; then
    fault "the controller has not seen the change to $1/$2" "Check the controller manager."
  elif [ "$(field .spec.paused)" = true ] || [ "$(field .spec.updateStrategy.type)" = OnDelete ]; then
    [ "$updated" -ge "$total" ] || unproved "$1/$2 does not replace its pods by itself" "Replace its pods."
  elif [ $((updated + $(field .spec.updateStrategy.rollingUpdate.partition 0))) -lt "$total" ] || [ $((ready == 0 && wanted > 0)) = 1 ]; then
    fault "$counts" "$check_pods"
  elif [ "$ready" -lt "$wanted" ]; then
    slow "$counts" "$check_pods"
  fi
}

# The apiserver picks a pod at random: 12 tries for each leave 1 chance in 100,000 of missing one.
streak() { seq $((pods == 1 ? 3 : pods > 10 ? 120 : pods * 12)); }

reach_path() {
  get "/api/v1/namespaces/$namespace/services/$1/proxy$2"
  case $code:$message in
    000:*) case $reply in *' 0.000000') fault "$(no_answer)" "$check_access" ;; *) fault "no answer from the Service" "$check_firewall" ;; esac ;;
    *'certificate required'* | *'bad certificate'*) log "$target demands a client certificate, so it listens"; verdict=proved; return 1 ;;
    *'trying to reach'*timeout* | *'trying to reach'*'timed out'*) fault "$message" "$check_firewall" ;;
    *'trying to reach'*dial* | *'no endpoints'* | *'no service port'* | 404:services* | 404:endpoints*) fault "$message" "$check_pods" ;;
    *'trying to reach'*HTTP?response* | *'trying to reach'*'TLS handshake'*) fault "$message" "Point the Service at the webhook's TLS port." ;;
    # A handler may drop a GET, and so may a proxy with nothing behind it. The canary tells which.
    *'trying to reach'*) if [ -n "$PROXY_ONLY" ]; then slow "$message" "$check_pods"; else unproved "$message" "$check_pods"; fi ;;
    *'admission webhook'*denied*) unproved "$message" "Exempt the gate's ServiceAccount from that policy." ;;
    403:*services/proxy* | 429:* | 5??:?*) fault "$(no_answer)" "$check_access" ;;
    401:?*) get /version; [ "$code" = 200 ] || fault "$(no_answer)" "$check_access" ;;
    50[234]:) slow "$2 answers $code" "$check_pods" ;;
    404:*) [ -z "$3" ] || not_found "$2" ;;
  esac
  [ "$verdict" = proved ] || [ "$verdict" = unproved ]
}

# Some servers answer 404 to a GET where they would take a POST. src/probe/judge/proxy.rs says whose these bodies are.
not_found() {
  report=slow what="$1 answers 404 to a GET, but may take a POST"
  case $(cat /tmp/body; echo .) in
    '404 page not found'?. | '404: Not Found.' | '{"detail":"Not Found"}.' | *'URL was not found'*) report=fault what="no handler on $1 (404)" ;;
    . | '404 page not found.' | *' GET'*) report=unproved ;;
  esac
  $report "$what" "Check the path in the configuration. If the handler takes only POST, pass --accept-404."
}

reach() {
  proxy=$1; shift
  for _ in $(streak); do reach_path "$proxy" "$(echo "$1" | grep . || echo /)" "$1" || return; done
  for path; do reach_path "$proxy" "$path" "$path" || return; done
}

admission() {
  for _ in $(streak); do
    get "/api/v1/namespaces/$namespace/services/$1/proxy$3"
    error=$(echo "$message" | sed 's/.*failed to call webhook: //; s/^Post "[^"]*": //')
    case $message in
      *"\"$2\""*) ;;
      *) blind "the apiserver has not called the canary: $code $message" "The canary needs Kubernetes 1.30. On older clusters pass --proxy-only."; return ;;
    esac
    case $4:$error in
      *'unknown authority'* | any:*x509:*) ;;
      *'could not find the requested resource'* | *'remote error: tls:'*certificate*) system_trusts=$target ;;
      *expired*) fault "$error" "Renew the certificate, and restart the webhook if it does not reload it." ;;
      *x509:*) fault "$error" "Issue the certificate for $host. After a rename, delete the old certificate's Secret." ;;
      *timeout* | *'deadline exceeded'*) fault "$error" "$check_firewall" ;;
      *) fault "$error" "The pod answers but its ClusterIP does not: check each replica, and kube-proxy or the CNI." ;;
    esac
    [ "$verdict" = proved ] || return
  done
}

missing() {
  case $1 in certain) fault "$2" "$3" ;; likely) slow "$2" "$3" ;; *) unproved "$2; a later hook may write it" "$3" ;; esac
}

dial() {
  curl -gsS -o /dev/null --noproxy '*' --connect-timeout 2 -m 4 --retry 1 --retry-connrefused --resolve "$host:$port:$address" "$@" "https://$host:$port/"
}

describe_leaf() { dial -k -w '%{certs}' 2>/dev/null | sed '/^-----BEGIN/q' >/tmp/leaf; }

# Whether curl's refusal is one that the apiserver need not share.
go_may_accept() {
  case $(head -n 1 /tmp/error) in
    *'too weak'*) ;;
    *purpose*) describe_leaf; ! grep -q 'Extended Key Usage' /tmp/leaf || grep -q 'Server Auth' /tmp/leaf ;;
    *'in certificate chain'*) false ;;
    # A leaf with its CA's own subject, as Knative makes it, looks self-signed to OpenSSL. The hex is CA:TRUE.
    *self?signed*) describe_leaf
      grep -v '^-' /tmp/ca.pem | tr -d '\r' | base64 -d >/tmp/ca.der 2>/dev/null
      ! grep -q CA:TRUE /tmp/leaf && od -An -v -tx1 /tmp/ca.der | tr -d ' \n' | grep -Eq '551d13(0101ff)?04..30..0101ff' &&
        tr -cd ' -~' </tmp/ca.der | grep -qF -e "$(sed -n 's/^Issuer:.*CN *= *\([^,;]*\).*/\1/p' /tmp/leaf)" ;;
    *) false ;;
  esac
}

trust() {
  [ $# != 0 ] || { unproved "no configuration is known to dial it" "Name its configurations under knownOperators."; return; }
  fetch "/api/v1/namespaces/$namespace/services/$service" || { blind "$(no_answer)" "$check_access"; return; }
  address=$(field .spec.clusterIP)
  if ! fetch "/apis/$1/v1/$2/$3"; then
    [ "$code" = 404 ] && missing "$4" "$2/$3 does not exist" "See the operator's log." && return
    blind "$(no_answer)" "$check_access"; return
  fi
  if [ "$2" = apiservices ] && ! grep -q '^.status.conditions.[0-9]*.status True' /tmp/object; then
    missing "$4" "$2/$3 is not Available: $(sed -n 's/^.status.conditions.0.message //p' /tmp/object)" "$check_pods"; return
  fi
  # One "ENTRY,CABUNDLE" for each entry that dials the target.
  entries=$(awk -v target="$target" -v object="$3" '{ value[$1] = $2 } sub(/\.service\.name$/, "", $1) { client[count++] = $1 }
    END { for (i = 0; i < count; i++) { at = entry = client[i]; sub(/clientConfig$/, "name", entry)
      if (value[at ".service.namespace"] "/" value[at ".service.name"] ":" value[at ".service.port"] != target) continue
      bundle = value[at ".insecureSkipTLSVerify"] == "true" ? "skip" : value[at ".caBundle"]
      if (!seen[bundle]++) print (value[entry] ? value[entry] : object) "," bundle } }' /tmp/object)
  [ -n "$entries" ] || unproved "$2/$3 no longer dials it" "Check whether the operator rewrote it."
  for entry in $entries; do
    name=$(echo "$entry" | cut -d, -f1) bundle=$(echo "$entry" | cut -d, -f2)
    [ "$bundle" != skip ] || continue
    echo "$bundle" | base64 -d >/tmp/ca.pem 2>/dev/null
    if ! grep -q 'BEGIN CERTIFICATE' /tmp/ca.pem; then
      [ -z "$bundle" ] && [ "$system_trusts" = "$target" ] && continue
      missing "$4" "the caBundle of $name in $2/$3 is empty" "Check whatever injects it: cert-manager's cainjector, a hook, or the operator."; return
    fi
    status=blocked
    [ "$blocked" = "$target" ] || { dial --cacert /tmp/ca.pem 2>/tmp/error; status=$?; }
    case $status:$(cat /tmp/error) in
      # These come after the certificate has passed. An older curl then stumbles on an empty subject.
      [018]:* | 1[68]:* | 5[256]:* | 92:* | 35:*alert* | 60:*X509-issuer*) ;;
      60:* | 77:*) go_may_accept && unproved "curl cannot judge this certificate: $(head -n 1 /tmp/error)" "Pass --image." && continue
        [ "$4" = certain ] && report=fault || report=slow
        $report "the caBundle of $name in $2/$3 does not verify the served certificate" "Put the issuing CA in the caBundle, or restart a webhook that serves an old certificate."; return ;;
      *) blocked=$target
        unproved "pods cannot reach the Service, so its certificate was not seen" "Let the gate's pod reach the webhook." ;;
    esac
  done
}

finish() {
  [ -n "$SENTINEL" ] || exit 0
  touch /tmp/passed
  sleep 2147483647 &
  wait
}

give_up() {
  printf '%s\n  target: %s\n  stage:  %s\n  cause:  %s\n  remedy: %s\n' "webhook-gate: the webhook is not ready after $(elapsed)s" \
    "$target" "$stage" "$cause" "$remedy" | tee /dev/termination-log
  [ -z "$WARN_ONLY" ] || { echo "webhook-gate: letting the release through (--warn-only)"; finish; }
  # A sentinel exits once, to leave its message. After that, restarts would only add back-off.
  [ -n "$SENTINEL" ] && [ -f /tmp/failed ] && started=$(date +%s) && return
  touch /tmp/failed
  exit 1
}

settle() {
  stage=$1 namespace=$2 service=$3 port=$4 target=$2/$3:$4 host=$3.$2.svc logged='' seen_fault=''
  shift 4
  while :; do
    verdict=proved
    "$stage" "$@"
    [ "$verdict" = proved ] && log "$target $stage: proved" && return
    [ "$verdict" != fault ] || seen_fault=1
    # Losing sight of a fault does not mend it.
    case $verdict:$STRICT:$seen_fault in *:1:* | blind::1) verdict=fault blocked= ;; esac
    case $verdict in unproved) patience=0 ;; slow) patience=$((LIMIT / 2)) ;; *) patience=$LIMIT ;; esac
    if [ "$(elapsed)" -ge "$patience" ]; then
      [ "$verdict" != fault ] && log "$target $stage: unproved: $cause" && return
      give_up
    fi
    [ "$cause" = "$logged" ] || log "$target $stage: waiting: $cause"
    logged=$cause waited=1
    sleep 1
  done
}

rm -f /tmp/passed
# What passed before a wait may no longer hold, so the last round is one without any.
waited=1
while [ -n "$waited" ]; do
  waited=
  for check; do
    # A chart's own gate writes "-" for what the release's values turn off.
    # shellcheck disable=SC2046 # A check's words are split on purpose.
    case "$check " in *' - '*) ;; *) settle $(echo "$check" | tr ' ' '\n' | grep -vx /-) ;; esac
  done
done
log "webhook-gate: passed"
finish
