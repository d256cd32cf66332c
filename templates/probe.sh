#!/bin/sh
# The default probe. It needs only busybox and curl.
#
# Each argument is one check: [inferred] STAGE NAMESPACE SERVICE PORT DETAIL... (src/gates/objects/script.rs).
# Variables take no braces here, and no dollar sign is doubled, because Flux and the kubelet would
# expand them. The pod has little CPU, so a check that passes starts as few processes as it can.
set -f
account=/var/run/secrets/kubernetes.io/serviceaccount
scratch=/dev/shm
case $KUBERNETES_SERVICE_HOST in
  *:*) server="[""$KUBERNETES_SERVICE_HOST]" ;;
  *) server=$KUBERNETES_SERVICE_HOST ;;
esac
trap 'exit 143' TERM

clock() { IFS=. read -r now _ </proc/uptime; now=$((now - started)); }
log() { clock; printf '%4ss %s\n' "$now" "$*"; }

# Records what a check has seen: a cause, and words for it. src/prober/cause.rs has the same table,
# and explains the levels and the depths. Of several causes in one look, the gravest counts.
proved=0 unproved=1 slow=2 blind=3 fault=4
saw() {
  pods_remedy="See whether the webhook's pods run and listen on the Service's targetPort: kubectl describe and logs."
  access_remedy="Check the prober's RBAC, and that it can reach the apiserver (in a pod: --network-policy)."
  path_remedy="Check the path in the configuration. If the handler takes only POST, pass --accept-404."
  case $1 in
    unseen) is $blind 0 "$access_remedy" ;;
    no-workload) is $unproved 0 "Nothing, if something else runs its pods." ;;
    workload-missing) is $fault 1 "Check that it is applied, and that nothing renames it after the gate is made." ;;
    rolling) is $fault 1 "$pods_remedy" ;;
    paused) is $unproved 2 "Replace its pods." ;;
    short-of-replicas) is $slow 2 "$pods_remedy" ;;
    shut-out) is $fault 0 "$access_remedy" ;;
    denied) is $unproved 1 "Exempt the prober from that policy." ;;
    not-listening) is $fault 2 "$pods_remedy" ;;
    firewall) is $fault 2 "A firewall between the control plane and the pods usually causes this: open the webhook's container port." ;;
    http-proxy) is $fault 2 "The apiserver dials through an HTTP proxy: add .svc and the pod and Service networks to its NO_PROXY." ;;
    no-way-to-pods) is $fault 2 "The control plane has no way to this pod: check its tunnel's agents, or put the webhook on the host's network." ;;
    not-tls) is $fault 2 "Point the Service at the webhook's TLS port, and offer a version and ciphers that Go accepts." ;;
    dropped) if [ -n "$PROXY_ONLY" ]; then is $slow 3 "$pods_remedy"; else is $unproved 3 "$pods_remedy"; fi ;;
    backend-busy) is $slow 3 "$pods_remedy" ;;
    no-handler) is $fault 4 "$path_remedy" ;;
    unknown-not-found) is $slow 5 "$path_remedy" ;;
    post-only) is $unproved 5 "$path_remedy" ;;
    backend-error) is $unproved 5 "See the webhook's log. If it answers 500 only to a GET, drop --strict." ;;
    canary-not-called) is $blind 0 "The canary needs Kubernetes 1.30. On older clusters pass --proxy-only." ;;
    not-routed) is $fault 2 "Check that each replica listens. If they do, the ClusterIP is not routed: check kube-proxy or the CNI." ;;
    headless) is $fault 2 "Give the Service a ClusterIP: this apiserver cannot dial a headless one." ;;
    wrong-name) is $fault 4 "Issue the certificate for the name that is dialled. After a rename, delete the old certificate's Secret." ;;
    expired) is $fault 4 "Renew the certificate, and restart the webhook if it does not reload it." ;;
    bad-certificate) is $fault 4 "Issue a new certificate, and restart the webhook if it does not reload it." ;;
    no-configuration) is $unproved 0 "Name its configurations under knownOperators." ;;
    configuration-missing) is "$absence" 1 "See the operator's log." ;;
    unavailable) is "$absence" 2 "$pods_remedy" ;;
    empty-bundle) is "$absence" 2 "Check whatever injects it: cert-manager's cainjector, a hook, or the operator." ;;
    no-endpoint) is $slow 3 "$pods_remedy" ;;
    pods-blocked) is $unproved 3 "Let the gate's pod reach the webhook's pods, or, for wait, allow a port-forward." ;;
    wrong-ca) is $((absence > slow ? fault : slow)) 4 "Put the issuing CA in the caBundle, or restart a webhook that serves an old certificate." ;;
    replica-not-listening) is $fault 4 "$pods_remedy" ;;
    beyond-curl) is $unproved 5 "Pass --image." ;;
    not-dialled) is $unproved 5 "Check whether the operator rewrote it." ;;
  esac
  [ "$its_level" -le "$level" ] || level=$its_level depth=$its_depth remedy=$its_remedy kind=$1 cause=$2
}
is() { its_level=$1 its_depth=$2 its_remedy=$3; }

# Asks the apiserver for each path, over one connection, and leaves one line for each in "replies".
ask() {
  count=0
  for path; do
    count=$((count + 1)); : >$scratch/body$count
    shift; set -- "$@" -o $scratch/body$count "https://$server:$KUBERNETES_SERVICE_PORT$path"
  done
  read -r token <$account/token
  curl -gsS -m 5 --fail-early --noproxy '*' --path-as-is --cacert $account/ca.crt -H "Authorization: Bearer $token" \
    -w '%{http_code} %{time_pretransfer} %header{retry-after}\n' "$@" >$scratch/replies 2>$scratch/error || [ -s $scratch/replies ] ||
    echo '000 0.000000' >$scratch/replies
  count=0
}

# Reads the next of those lines. Only the apiserver's kind of answer has a message.
next_reply() {
  read -r code connected retry_after || return
  count=$((count + 1)) message='' body=$scratch/body$count
  case $code:$retry_after in *:*[!0-9]* | *:) ;; 429:* | 5??:*) pause=$((retry_after > 30 ? 30 : retry_after)) ;; esac
  {
    read -r line; [ "$line" = '{' ] && read -r line && [ "$line" = '"kind": "Status",' ] &&
      while read -r key value; do [ "$key" != '"message":' ] || { message=$value; break; }; done
  } <"$body"
  return 0
}
said() { printf '%s\n' "$message" | sed 's/^"//; s/",*$//; s/\\"/"/g; s/.*failed to call webhook: //; s/^Post "[^"]*": //'; }
no_answer() { echo "the apiserver gave no answer to the prober: $code $(said)$(cat $scratch/error)"; }

# Gets an object, and runs an awk program on it. The program finds each scalar in "at", by its path.
fetch() {
  ask "$1?pretty=true"; next_reply <$scratch/replies
  [ "$code" = 200 ] || return
  awk -v target="$target" -v proxy="$proxy" '{ deep = (match($0, /[^ ]/) - 1) / 2; value = substr($0, RSTART); sub(/,$/, "", value) }
    deep == 0 || value ~ /^[]}]$/ { next }
    { if (match(value, /^"[^"]*": /)) { key = substr(value, 2, RLENGTH - 4); value = substr(value, RLENGTH + 1) } else key = item[deep]++
      way[deep] = way[deep - 1] "." key; item[deep + 1] = 0; gsub(/"/, "", value); at[way[deep]] = value
      if (way[deep] ~ /\.service\.name$/) client[clients++] = way[deep - 2] }
    END { '"$2"' }' "$body" >$scratch/found
}

rollout() {
  [ $# != 0 ] || { saw no-workload "no Deployment, StatefulSet or DaemonSet is known to back it"; return; }
  if ! fetch "/apis/apps/v1/namespaces/$namespace/$1/$2" 's = ".status."
    if (at[".kind"] == "DaemonSet") { n = at[s "desiredNumberScheduled"] + 0; print n, n, at[s "updatedNumberScheduled"] + 0, at[s "numberReady"] + 0 }
    else print at[".spec.replicas"] + 0, at[s "replicas"] + 0, at[s "updatedReplicas"] + 0, at[s "readyReplicas"] + 0
    print (at[s "observedGeneration"] + 0 < at[".metadata.generation"] + 0), at[".spec.updateStrategy.rollingUpdate.partition"] + 0,
      (at[".spec.paused"] == "true" || at[".spec.updateStrategy.type"] == "OnDelete")'; then
    if [ "$code" = 404 ]; then saw workload-missing "$1/$2 does not exist"; else saw unseen "$(no_answer)"; fi
    return
  fi
  { read -r wanted total updated ready; read -r unnoticed held_back paused; } <$scratch/found
  counts="$1/$2 has $updated new pods of $total, and $ready ready of $wanted wanted"
  if [ "$unnoticed" = 1 ]; then saw rolling "the controller has not seen the change to $1/$2"
  elif [ $((paused && updated < total)) = 1 ]; then saw paused "$1/$2 does not replace its pods by itself"
  elif [ $((updated + held_back < total || ready == 0 && wanted > 0)) = 1 ]; then saw rolling "$counts"
  elif [ "$ready" -lt "$wanted" ]; then saw short-of-replicas "$counts"
  fi
}

# Leaves one "IP:PORT POD" line for each ready pod in "endpoints", and their number in "pods".
find_endpoints() {
  pods=3; lacks_endpoints=1
  [ -z "$PROXY_ONLY" ] && fetch "/api/v1/namespaces/$namespace/endpoints/$service" 'split(proxy, word, ":")
    for (i = 0; (s = ".subsets." i) in at; i++) for (j = 0; (p = s ".ports." j) in at; j++) if (at[p ".name"] == word[3] || at[p ".name"] == "")
      for (k = 0; (a = s ".addresses." k) in at; k++) print (at[a ".ip"] ~ /:/ ? "[" at[a ".ip"] "]" : at[a ".ip"]) ":" at[p ".port"], at[a ".targetRef.name"]' || return
  pods=0 lacks_endpoints=''
  while read -r line; do pods=$((pods + 1)); echo "$line"; done <$scratch/found >$scratch/endpoints
}

# Has $1 judge the replies to $2 requests for the path $3. It stops at a fault, and the first batch is
# small, since it usually decides.
repeat() {
  judge=$1 left=$2 url=/api/v1/namespaces/$namespace/services/$proxy/proxy$3 batch=3
  while [ "$left" -gt 0 ] && [ "$level" -lt $blind ]; do
    set --
    while [ $# -lt "$batch" ] && [ $# -lt "$left" ]; do set -- "$@" "$url"; done
    left=$((left - $#)) batch=12
    ask "$@"
    while next_reply; do "$judge"; done <$scratch/replies
    [ "$pause" -le 1 ] || [ "$level" -lt $slow ] || break
  done
}

# The apiserver picks a pod at random, so there are 12 tries for each of up to 10 pods.
set_streak() { streak=$((pods <= 1 ? 3 : pods > 10 ? 120 : pods * 12)); }

# Judges a connection from the apiserver that failed. $1 is the cause where it was refused or had no route.
judge_connection() {
  case $message in
    *'proxyconnect tcp'* | *': Forbidden"'* | *': Service Unavailable"'* | *': Bad Gateway"'* | *'Proxy Authentication Required'*) saw http-proxy "$(said)" ;;
    *'No agent available'* | *'Address is not allowed'*) saw no-way-to-pods "$(said)" ;;
    *' timeout'* | *'timed out'* | *'deadline exceeded'* | *'Timeout exceeded'*) saw firewall "$(said)" ;;
    *' x509: '*) saw bad-certificate "$(said)" ;;
    *'HTTP response'* | *'TLS handshake'* | *' tls: '*) saw not-tls "$(said)" ;;
    *'no endpoints'* | *'no service port'*) saw not-listening "$(said)" ;;
    *) saw "$1" "$(said)" ;;
  esac
}

judge_reach() {
  case $code:$message in
    000:*) if [ "$connected" = 0.000000 ]; then saw shut-out "$(no_answer)"; else saw firewall "no answer from the Service"; fi ;;
    *'denied the request'* | *'denied request'*) saw denied "$(said)" ;;
    # A backend that demands a client certificate listens, and no GET can tell more.
    *'tls: certificate required'* | *'tls: bad certificate'* | *'tls: unknown certificate'*) ;;
    # Over TLS 1.2 this may mean the same. The canary tells.
    *'tls: handshake failure'*) [ -z "$PROXY_ONLY" ] || saw dropped "$(said)" ;;
    # A handler may drop a GET, and so may a proxy with nothing behind it. The canary tells which.
    *'trying to reach'*EOF* | *'trying to reach'*'connection reset'* | *'trying to reach'*'stream error'*) saw dropped "$(said)" ;;
    *'trying to reach'* | *'no endpoints'* | *'no service port'* | '404:"services'* | '404:"endpoints'*) judge_connection not-listening ;;
    403:*services/proxy* | 429:?* | 5??:?*) saw shut-out "$(no_answer)" ;;
    429:) if grep -q '^Too many requests, please' "$body"; then saw shut-out "$(no_answer)"; else saw backend-busy "$shown answers 429"; fi ;;
    401:?*) unauthorized=1 ;;
    50[234]:) saw backend-busy "$shown answers $code" ;;
    500:) saw backend-error "$shown answers 500" ;;
    404:*) [ -z "$handled" ] || not_found ;;
  esac
}

# Some servers answer 404 to a GET where they would take a POST. src/prober/judge/classify.rs says whose these bodies are.
not_found() {
  case $(cat "$body"; echo .) in
    '404 page not found'?. | '404: Not Found.' | '{"detail":"Not Found"}.' | *'URL was not found'*) saw no-handler "no handler on $shown (404)" ;;
    . | '404 page not found.' | *' GET'*) saw post-only "$shown answers 404 to a GET, but may take a POST" ;;
    *) saw unknown-not-found "$shown answers 404 to a GET, but may take a POST" ;;
  esac
}

reach() {
  proxy=$1 handled=$2 unauthorized=''; shift
  [ $# != 0 ] || set -- /
  find_endpoints; set_streak
  tries=$streak
  for shown; do repeat judge_reach "$tries" "$shown"; tries=1; done
  # An aggregated apiserver's 401 reads like the real one's, which refuses every path.
  [ -z "$unauthorized" ] || { ask /version; next_reply <$scratch/replies; [ "$code" = 200 ] || saw shut-out "$(no_answer)"; }
}

# The message holds names that a chart chose, so each pattern has a space, which no name can have.
judge_admission() {
  case $message in
    *"\\\"$canary\\\""*) ;;
    *) saw canary-not-called "the apiserver has not called the canary: $code $(said)"; return ;;
  esac
  case $certificate:$message in
    # Go checks the dates and the name before the chain.
    *'signed by unknown authority'* | any:*' x509: '*) ;;
    *'has expired'*) saw expired "$(said)" ;;
    *'is valid for'* | *'not valid for any'* | *'Common Name'*) saw wrong-name "$(said)" ;;
    *' x509: '*) saw bad-certificate "$(said)" ;;
    *'tls: certificate required'* | *'tls: bad certificate'* | *'tls: unknown certificate'*) system_trusts=$target ;;
    *'with ClusterIP'*) saw headless "$(said)" ;;
    *': Post '* | *'deadline exceeded'*) judge_connection not-routed ;;
    # The backend itself answered, so the system's roots trust its certificate.
    *) system_trusts=$target ;;
  esac
}

admission() { canary=$2 certificate=$4; repeat judge_admission "$streak" "$3"; }

dial() { curl -gsS -o /dev/null --noproxy '*' --connect-timeout 2 -m 4 --connect-to "::$address" "$@" "https://$host:$port/" </dev/null; }
describe_leaf() { dial -k -w '%{certs}' 2>/dev/null | sed '/^-----BEGIN/q' >$scratch/leaf; }

# Whether curl's refusal is one that the apiserver need not share.
go_may_accept() {
  case $error in
    *'key too weak'*) ;;
    *purpose*) describe_leaf; ! grep -q 'Extended Key Usage' $scratch/leaf || grep -q 'Server Auth' $scratch/leaf ;;
    *'in certificate chain'*) false ;;
    # A leaf with its CA's own subject, as Knative makes it, looks self-signed to OpenSSL. The hex is CA:TRUE.
    *self?signed*) describe_leaf
      grep -v '^-' $scratch/ca.pem | tr -d '\r' | base64 -d >$scratch/ca.der 2>/dev/null
      ! grep -q CA:TRUE $scratch/leaf && od -An -v -tx1 $scratch/ca.der | tr -d ' \n' | grep -Eq '551d13(0101ff)?04..30..0101ff' &&
        tr -cd ' -~' <$scratch/ca.der | grep -qF -e "$(sed -n 's/^Issuer:.*CN *= *\([^,;]*\).*/\1/p' $scratch/leaf)" ;;
    *) false ;;
  esac
}

# Visits up to 30 replicas with the CAs in ca.pem.
visit_replicas() {
  visited=0 served='' refusing='' blocked=''
  while [ "$level" -lt $fault ] && [ $((visited += 1)) -le 30 ] && read -r address pod; do
    dial --cacert $scratch/ca.pem 2>$scratch/error; status=$?; read -r error <$scratch/error
    case $status:$error in
      # These come after the certificate has passed. An older curl then stumbles on an empty subject.
      [018]:* | 1[68]:* | 5[256]:* | 92:* | 35:*alert* | 60:*X509-issuer* | 28:*'bytes received'*) served=1 ;;
      60:*'digest algorithm too weak'*) saw bad-certificate "pod $pod serves a certificate that is signed with SHA-1 or MD5" ;;
      60:* | 77:*) served=1
        if go_may_accept; then saw beyond-curl "curl cannot judge this certificate: $error"
        else saw wrong-ca "$1 does not verify the served certificate of pod $pod"; fi ;;
      7:*) refusing=$pod ;;
      *) blocked=$pod; [ -n "$served" ] || break ;;
    esac
  done <$scratch/endpoints
  # A refusal by all proves nothing, since some network policies refuse rather than drop.
  [ -z "$served" ] || [ -z "$refusing" ] || saw replica-not-listening "pod $refusing is ready, but the connection to it was refused"
  [ -z "$blocked$refusing" ] || saw pods-blocked "cannot reach pod $blocked$refusing from here, so its certificate was not seen"
  [ "$visited" != 1 ] || [ -n "$blocked" ] || saw no-endpoint "the Service has no ready endpoint"
}

# Reads a configuration. The first line of "found" says whether an APIService is available. Then comes
# "ENTRY CABUNDLE" for each entry that dials the target.
find_entries() {
  fetch "/apis/$1/v1/$2/$3" 'print at[".kind"] != "APIService" ? "True" : at[".status.conditions.0.status"] " " at[".status.conditions.0.message"]
    for (i = 0; i < clients; i++) { c = entry = client[i]; sub(/clientConfig$/, "name", entry)
      if (at[c ".service.namespace"] "/" at[c ".service.name"] ":" at[c ".service.port"] != target) continue
      bundle = at[c ".insecureSkipTLSVerify"] == "true" ? "skip" : at[c ".caBundle"]
      if (!seen[bundle]++) print (entry ~ /^.webhooks/ ? at[entry] : at[".metadata.name"]), bundle }'
}

# Waits until one of the configurations that an inferred target's rights name dials it.
registration() {
  while [ $# != 0 ]; do
    if find_entries "$@"; then { read -r line; read -r line; } <$scratch/found && confirmed="$confirmed $target " && return
    elif [ "$code" != 404 ]; then saw unseen "$(no_answer)"; return; fi
    shift 3
  done
  absence=$fault; saw configuration-missing "no configuration that its rights name dials it"
}

trust() {
  [ $# != 0 ] || { saw no-configuration "no configuration is known to dial it"; return; }
  case $4 in certain | named) absence=$fault ;; likely) absence=$slow ;; *) absence=$unproved ;; esac
  [ -z "$logged" ] || find_endpoints
  if [ -n "$lacks_endpoints" ]; then
    fetch "/api/v1/namespaces/$namespace/services/$service" 'ip = at[".spec.clusterIP"]; n = split(target, word, ":")
      print (ip ~ /:/ ? "[" ip "]" : ip) ":" word[n], "behind the Service"' || { saw unseen "$(no_answer)"; return; }
    cat $scratch/found >$scratch/endpoints
  fi
  if ! find_entries "$@"; then
    case $code:$4 in 404:named) ;; 404:*) saw configuration-missing "$2/$3 does not exist" ;; *) saw unseen "$(no_answer)" ;; esac
    return
  fi
  {
    read -r available why; entries=0
    [ "$available" = True ] || saw unavailable "$2/$3 is not Available: $why"
    while read -r name bundle; do entries=1; trust_entry "the caBundle of $name in $2/$3"; done
  } <$scratch/found
  [ "$entries" = 1 ] || [ "$4" = named ] || saw not-dialled "$2/$3 no longer dials it"
}

trust_entry() {
  case $bundle in skip | "$verified") return ;; '') [ "$system_trusts" != "$target" ] || return ;; esac
  # Go passes over a certificate whose serial number is negative. That number follows two headers and the version.
  echo "$bundle" | base64 -d 2>/dev/null | awk '/^-----BEGIN CERTIFICATE/ { begin = $0; getline; n = 0
      for (i = 1; i <= 24; i += 4) { v = 0
        for (j = 0; j < 4; j++) v = v * 64 + index("BCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", substr($0 "=", i + j, 1))
        b[n++] = int(v / 65536); b[n++] = int(v / 256) % 256; b[n++] = v % 256 }
      p = 0; for (j = 0; j < 2; j++) p += b[p + 1] > 128 ? b[p + 1] - 126 : 2
      keep = b[p + (b[p] == 160 ? 7 : 2)] < 128; if (keep) print begin; else negative = 1 }
    keep { print } /^-----END/ { keep = 0 } END { exit negative }' >$scratch/ca.pem
  has_negative=$?
  if [ -s $scratch/ca.pem ]; then visit_replicas "$1"; [ "$level" != $proved ] || verified=$bundle
  elif [ "$has_negative" != 0 ]; then saw wrong-ca "$1 does not verify the served certificate: its CA has a negative serial number"
  else saw empty-bundle "$1 is empty"; fi
}

finish() {
  [ -n "$SENTINEL" ] || exit 0
  : >$scratch/passed
  sleep 2147483647 &
  wait
}

restart_clock() { started=0; clock; started=$now now=0 since=0 fault_since='' guess_since=''; }

give_up() {
  printf '%s\n  target: %s\n  stage:  %s\n  cause:  %s\n  remedy: %s\n' "webhook-gate: the webhook is not ready after $now""s" \
    "$target" "$stage" "$cause" "$remedy" | tee /dev/termination-log
  [ -z "$WARN_ONLY" ] || { echo "webhook-gate: letting the release through (--warn-only)"; finish; }
  # A sentinel exits once, to leave its message. After that, restarts would only add back-off.
  [ -n "$SENTINEL" ] && [ -f $scratch/failed ] && restart_clock && return
  : >$scratch/failed
  exit 1
}

# Sets the time at which the present symptom is given up on. src/prober/patience.rs does the same.
set_deadline() {
  if [ -n "$is_guess" ] && { [ -z "$STRICT" ] || [ "$kind" = no-configuration ]; }; then
    # No configuration is seen to dial an inferred target, so nothing is a fault. Its wait uses up no other target's time.
    outcome=unproved deadline=$ROLLOUT_LIMIT
    [ "$stage" = rollout ] || { [ -n "$guess_since" ] || guess_since=$now; deadline=$((guess_since + LIMIT)); }
    [ "$level" != $slow ] || deadline=$((since + LIMIT / 2 < deadline ? since + LIMIT / 2 : deadline))
    [ "$level" != $unproved ] && [ "$kind" != "$settled" ] || deadline=0
  elif [ "$level" = $fault ] || [ -n "$STRICT" ]; then
    outcome=failed
    if [ "$stage:$settled" = rollout: ]; then deadline=$ROLLOUT_LIMIT fault_since=''
    else [ -n "$fault_since" ] || fault_since=$now; deadline=$((fault_since + LIMIT)); fi
  else
    outcome=unproved deadline=$((level == unproved ? 0 : since + (level == slow ? LIMIT / 2 : LIMIT)))
    [ "$kind" != "$settled" ] || deadline=0
  fi
  deadline=$((deadline > ROLLOUT_LIMIT + LIMIT ? ROLLOUT_LIMIT + LIMIT : deadline))
}

# Repeats one check until it is proved or its time is up. "settled" is how it ended in the last round.
settle() {
  is_guess=''
  if [ "$1" = inferred ]; then shift; case $confirmed in *" $2/$3:$4 "*) ;; *) is_guess=1 ;; esac; fi
  stage=$1 namespace=$2 service=$3 port=$4 target=$2/$3:$4 host=$3.$2.svc logged='' symptom='' fault_depth=-1
  shift 4
  [ "$stage" = trust ] || verified=none
  while :; do
    level=$proved kind=proved pause=1
    "$stage" "$@"
    [ "$level" = $proved ] && log "$target $stage: proved" && return
    # A fault ends only with a look that gets further than the one that saw it.
    if [ "$level" = $fault ]; then fault_depth=$depth fault_kind=$kind fault_cause=$cause fault_remedy=$remedy
    elif [ "$depth" -le "$fault_depth" ]; then level=$fault kind=$fault_kind cause=$fault_cause remedy=$fault_remedy
    else fault_depth=-1; fi
    clock
    [ "$kind" = "$symptom" ] || symptom=$kind since=$now
    set_deadline
    if [ "$now" -ge "$deadline" ]; then
      # A pod that is just being replaced looks blocked too, so that takes a second round.
      [ "$kind" != pods-blocked ] || [ "$kind" = "$settled" ] || waited=1
      [ "$outcome" = unproved ] && log "$target $stage: unproved: $cause" && return
      give_up
    fi
    [ "$cause" = "$logged" ] || log "$target $stage: waiting: $cause"
    logged=$cause waited=1
    if [ "$pause" -gt 1 ]; then sleep "$pause"; elif [ "$now" -lt 10 ]; then sleep 0.3; else sleep 1; fi
  done
}

restart_clock
[ ! -f $scratch/passed ] || rm $scratch/passed
# What passed before a wait may no longer hold, so the last round is one without any.
waited=1 settled='' confirmed=''
while [ -n "$waited" ]; do
  waited='' number=0
  for check; do
    number=$((number + 1)) words=''
    # A chart's own gate writes "-" for what the release's values turn off.
    case "$check " in *' - '*) continue ;; esac
    for word in $check; do [ "$word" = /- ] || words="$words $word"; done
    eval "settled=\$settled_$number"
    # shellcheck disable=SC2086 # A check's words are split on purpose.
    settle $words
    eval "settled_$number=\$kind"
  done
done
log "webhook-gate: passed"
finish
