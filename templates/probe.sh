#!/bin/sh
# The default probe. It needs only busybox and curl.
#
# src/gates/objects/script.rs fills in the words in angle brackets, and writes one argument for each target.
# Variables take no braces here, and no dollar sign is doubled, because Flux and the kubelet would
# expand them. The pod has little CPU, so a check that passes starts as few processes as it can.
#
# Lists are words in one variable, which are split on purpose. No word holds a space, and globbing is off.
# shellcheck disable=SC2086
set -f
account=/var/run/secrets/kubernetes.io/serviceaccount
scratch=/dev/shm
case $KUBERNETES_SERVICE_HOST in
  *:*) server="[""$KUBERNETES_SERVICE_HOST]" ;;
  *) server=$KUBERNETES_SERVICE_HOST ;;
esac
trap 'exit 143' TERM

clock() { IFS=. read -r now _ </proc/uptime; now=$((now - started)); }
# Helm 4 prints a whole log as one line. There progress is left out, until Helm's own time is nearly up.
log() { clock; { [ -z "$QUIET" ] || [ "$now" -ge "$PATIENCE" ]; } && printf '%4ss %s\n' "$now" "$*"; }
# Gives one line of limited length, with nothing that JSON or Helm would have to escape.
plain() {
  printf %s "$*" | sed 's/\\u003e/>/g; s/\\u003c/</g; s/\\u0026/\&/g; s/\\[nt]/ /g' | tr '"\134' "' " | tr -cd ' -~' | cut -c-1000
}
has() { case " $1 " in *" $2 "*) ;; *) false ;; esac; }

# Records what a check has seen: a cause, words for it, and at most which level it has here.
# src/contract/cause.rs explains the levels and the depths. Of several causes in one look, the gravest counts.
proved=0 unproved=1 slow=2 blind=3 fault=4
saw() {
  case $1 in
    # <causes>
  esac
  [ $# = 2 ] || [ "$its_level" -le "$3" ] || its_level=$3
  [ "$its_level" -le "$level" ] || level=$its_level depth=$its_depth remedy=$its_remedy kind=$1 cause=$2
}
is() { its_level=$1 its_depth=$2 its_remedy=$3; }

# Talking to the apiserver.

# Asks for each path, over one connection, and leaves one line for each in "replies". "method" holds more options.
ask() {
  count=0
  for path; do
    count=$((count + 1)); : >$scratch/body$count
    shift; set -- "$@" -o $scratch/body$count "https://$server:$KUBERNETES_SERVICE_PORT$path"
  done
  read -r token <$account/token
  curl -gsS -m 5 --fail-early --noproxy '*' --path-as-is --cacert $account/ca.crt -H "Authorization: Bearer $token" $method \
    -w '%{http_code} %{time_pretransfer} %header{retry-after}\n' "$@" >$scratch/replies 2>$scratch/error || [ -s $scratch/replies ] ||
    echo '000 0.000000' >$scratch/replies
  count=0
}
merge='-X PATCH -H Content-Type:application/merge-patch+json -d'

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
said() {
  printf '%s\n' "$message" |
    sed 's/^"//; s/",*$//; s/\\"/"/g; s/.*failed to call webhook: //; s/^Post "[^"]*": //'
}
no_answer() { echo "the apiserver gave no answer to the prober: $code $(said)$(cat $scratch/error)"; }

# Runs an awk program on the last reply. The program finds each value in "at", by its path. Nothing that
# is needed lies more than seven levels deep, and most of a CRD does.
parse() {
  awk -v target="$target" -v proxy="$proxy" -v arrival="$2" -v url="$3" -v reads="$reads " '
    /^                / { next }
    { deep = (match($0, /[^ ]/) - 1) / 2; value = substr($0, RSTART); sub(/,$/, "", value) }
    deep == 0 || value ~ /^[]}]$/ { next }
    { if (match(value, /^"[^"]*": /)) { key = substr(value, 2, RLENGTH - 4); value = substr(value, RLENGTH + 1) } else key = item[deep]++
      way[deep] = way[deep - 1] "." key; item[deep + 1] = 0; gsub(/"/, "", value); at[way[deep]] = value
      if (way[deep] ~ /\.service\.name$/) client[clients++] = way[deep - 2] }
    END { '"$1"' }' "$body"
}

fetch() {
  method=''; ask "$1?pretty=true"; next_reply <$scratch/replies
  [ "$code" = 200 ] && parse "$2" >$scratch/found
}

# Has $1 judge the replies to $2 requests for $3. It stops at a fault, and the first batch is small,
# since it usually decides.
repeat() {
  judge=$1 left=$2 url=$3 batch=3
  while [ "$left" -gt 0 ] && [ "$level" -lt $blind ]; do
    set --
    while [ $# -lt "$batch" ] && [ $# -lt "$left" ]; do set -- "$@" "$url"; done
    left=$((left - $#)) batch=12
    ask "$@"
    while next_reply; do "$judge"; done <$scratch/replies
    [ "$pause" -le 1 ] || [ "$level" -lt $slow ] || break
  done
}

# Aims the next requests at our own webhook entry $1. Each is a dry run that puts its label on our ConfigMap.
aim() {
  called=$1 method="$merge {\"metadata\":{\"labels\":{\"$1/call\":\"true\"}}}"
  trigger="/api/v1/namespaces/$namespace/configmaps/$config_map?dryRun=All"
}
is_called() { case $message in *"\\\"$called\\\""*) ;; *) false ;; esac; }

# Has the apiserver call the twin $1. A twin that allows the request looks like one that is not loaded,
# so the canary, which came with it, must have been called first.
call_twin() {
  [ -n "$is_loaded" ] || { aim "$canary"; ask "$trigger"; next_reply <$scratch/replies; is_called; } || return
  is_loaded=1; aim "$1"; ask "$trigger"; next_reply <$scratch/replies
  [ "$code" = 200 ] || is_called
}

# Leaves a Warning on the target's Service, and on the HelmRelease. It outlives this pod and its log.
tell() {
  [ -z "$PROXY_ONLY" ] || return 0
  reason=$1 text=$(plain "$2") time=$(date -u +%FT%TZ)
  leave_event v1 Service "$namespace" "$service"
  [ -z "$INFORMED" ] || leave_event helm.toolkit.fluxcd.io/v2 HelmRelease $INFORMED
}
leave_event() {
  printf '{"metadata":{"generateName":"webhook-gate-"},"type":"Warning","reason":"%s","message":"%s",
    "firstTimestamp":"%s","lastTimestamp":"%s","source":{"component":"webhook-gate"},"involvedObject":{"apiVersion":"%s","kind":"%s","namespace":"%s","name":"%s"}}' \
    "$reason" "$text" "$time" "$time" "$@" >$scratch/event
  method="-H Content-Type:application/json -d @$scratch/event"
  ask "/api/v1/namespaces/$3/events"
}

# Deletes the object at $1, which ends the host's wait, unless a later deploy than $2 has written it.
# It does so once, since a second failure is no verdict on a deploy that has just begun.
trip() {
  [ $# = 2 ] && [ -f $scratch/broken ] && [ ! -f $scratch/tripped ] || return 0
  fetch "$1" 'print at[".spec.template.metadata.annotations.webhook-gate/revision"], at[".metadata.resourceVersion"]' || return
  read -r revision version <$scratch/found
  [ "$revision" = "$2" ] || return
  method="-X DELETE -H Content-Type:application/json -d {\"preconditions\":{\"resourceVersion\":\"$version\"}}"
  ask "$1"
  : >$scratch/tripped
}

# What the cluster says of the target.

# This prints "changed TIME", and "pod IP:PORT NAME" for each ready pod.
endpoints_program='n = split(proxy, word, ":")
  for (i = 0; (m = ".metadata.managedFields." i ".time") in at; i++) if (at[m] > last) last = at[m]
  sub(/T/, " ", last); sub(/Z/, "", last); print "changed", last
  for (i = 0; (s = ".subsets." i) in at; i++) for (j = 0; (p = s ".ports." j) in at; j++)
    if (at[p ".name"] == word[n] || word[n] ~ /^[0-9]+$/ && !((s ".ports.1") in at))
      for (k = 0; (a = s ".addresses." k) in at; k++)
        print "pod", (at[a ".ip"] ~ /:/ ? "[" at[a ".ip"] "]" : at[a ".ip"]) ":" at[p ".port"], at[a ".targetRef.name"]'

# This prints "ROLE ARRIVAL OBJECT ENTRY PATH CABUNDLE" for each entry that dials the target. The path is "-"
# where no request is ever sent to one. A list leaves out the objects that are also read by name.
entries_program='split(url, part, "/"); plural = part[5]
  for (i = 0; i < clients; i++) { c = root = entry = client[i]
    if (at[c ".service.namespace"] "/" at[c ".service.name"] ":" at[c ".service.port"] != target) continue
    sub(/\.(webhooks|spec)(\..*)?$/, "", root); sub(/\.clientConfig$/, "", entry); object = plural "/" at[root ".metadata.name"]
    if (part[6] == "" && index(reads, "/" object " ")) continue
    found = 1; role = "admission"; name = at[entry ".name"]; path = at[c ".service.path"]; bundle = at[c ".caBundle"]
    if (path == "") path = "/"
    if (name == "") name = at[".metadata.name"]
    if (name ~ /\.canary\.webhook-gate$/) role = "twin"
    else if (plural == "customresourcedefinitions") role = "conversion"
    else if (!((entry ".rules.0") in at)) path = "-"
    if (at[c ".insecureSkipTLSVerify"] == "true") bundle = "skip"
    if (plural == "apiservices" && at[".status.conditions.0.status"] != "True")
      print "unavailable", arrival, object, at[".status.conditions.0.message"]
    print role, arrival, object, name, path, bundle }
  if (!found && part[6] != "" && arrival != "own") print "silent", arrival, plural "/" part[6]'

# Reads the endpoints and the configurations into "survey", once for each look.
survey() {
  [ -z "$is_surveyed$PROXY_ONLY" ] || return 0
  is_surveyed=1 method='' urls=''
  set -- endpoints "/api/v1/namespaces/$namespace/endpoints/$service" $reads
  for word; do case $word in /*) urls="$urls $word?pretty=true" ;; esac; done
  ask $urls
  while [ $# != 0 ]; do
    next_reply || code=000 message=''
    case $code:$1 in
      200:endpoints) parse "$endpoints_program" ;;
      200:*) parse "$entries_program" "$1" "$2" ;;
      *:endpoints | *:own) ;;
      404:*) echo "missing $1 $(echo "$2" | cut -d/ -f5-)" ;;
      *) echo "unseen $1 $(no_answer)" ;;
    esac
    shift 2
  done <$scratch/replies >$scratch/survey
  summarise <$scratch/survey
}

summarise() {
  pods=0 changed='' is_dialled='' live_paths='' conversions=''
  : >$scratch/pods
  while read -r role first second _ path _; do
    case $role in
      changed) changed="$first $second" ;;
      pod) pods=$((pods + 1)); echo "$first $second" >>$scratch/pods ;;
      admission | conversion) is_dialled=1 is_guess=''
        [ "$path" = - ] || has "$live_paths" "$path" || live_paths="$live_paths $path"
        [ "$role" = admission ] || conversions="$conversions $path" ;;
    esac
  done
  [ -z "$is_dialled" ] || [ -z "$follows_paths" ] || paths=$live_paths
  # The apiserver picks a pod at random, so there are 12 tries for each of up to 10 pods.
  [ -z "$changed" ] || streak=$((pods <= 1 ? 3 : pods > 10 ? 120 : pods * 12))
}

dial() { dialled=$1; shift; curl -gsS -o /dev/null --noproxy '*' --connect-timeout 2 -m 4 --connect-to "::$address" "$@" "https://$host:$port$dialled" </dev/null; }

# The rollout stage.

rollout() {
  if [ -n "$RELEASE" ]; then
    if fetch "$RELEASE" 'print (at[".status.observedGeneration"] + 0 < at[".metadata.generation"] + 0 && at[".spec.suspend"] != "true")'; then
      read -r unnoticed <$scratch/found
      [ "$unnoticed" = 0 ] || saw rolling "helm-controller has not finished with the HelmRelease"
    elif [ "$code" != 404 ]; then saw unseen "$(no_answer)"; fi
  fi
  [ -n "$workloads" ] || saw no-workload "no Deployment, StatefulSet or DaemonSet is known to back it"
  for workload in $workloads; do judge_workload; done
}

judge_workload() {
  if ! fetch "/apis/apps/v1/namespaces/$namespace/$workload" 's = ".status."
    if (at[".kind"] == "DaemonSet") { n = at[s "desiredNumberScheduled"] + 0; print n, n, at[s "updatedNumberScheduled"] + 0, at[s "numberReady"] + 0 }
    else print at[".spec.replicas"] + 0, at[s "replicas"] + 0, at[s "updatedReplicas"] + 0, at[s "readyReplicas"] + 0
    print (at[s "observedGeneration"] + 0 < at[".metadata.generation"] + 0), at[".spec.updateStrategy.rollingUpdate.partition"] + 0,
      (at[".spec.paused"] == "true" || at[".spec.updateStrategy.type"] == "OnDelete"), at[".metadata.generation"] + 0'; then
    if [ "$code" = 404 ]; then saw workload-missing "$workload does not exist"; else saw unseen "$(no_answer)"; fi
    return
  fi
  { read -r wanted total updated ready; read -r unnoticed held_back paused generation; } <$scratch/found
  [ "$generation" -le 1 ] || had_old_pods=1
  counts="$workload has $updated new pods of $total, and $ready ready of $wanted wanted"
  if [ "$unnoticed" = 1 ]; then saw rolling "the controller has not seen the change to $workload"
  elif [ $((paused && updated < total)) = 1 ]; then saw paused "$workload does not replace its pods by itself"
  elif [ $((updated + held_back < total || ready == 0 && wanted > 0)) = 1 ]; then saw rolling "$counts"
  elif [ "$ready" -lt "$wanted" ]; then saw short-of-replicas "$counts"
  fi
}

# The reach stage.

reach() {
  survey
  needs_handler=1 unauthorized='' is_shut_out='' tries=$streak
  set -- $paths
  [ $# != 0 ] || { needs_handler=''; set -- /; }
  for shown; do
    answered='' doubt='' method=''
    repeat judge_reach "$tries" "/api/v1/namespaces/$namespace/services/$proxy/proxy$shown"
    [ -z "$doubt" ] || [ "$level" -ge $blind ] || resolve_doubt
    tries=1
  done
  # An aggregated apiserver's 401 reads like the real one's, which refuses every path.
  [ -z "$unauthorized" ] || { method=''; ask /version; next_reply <$scratch/replies; [ "$code" = 200 ] || saw shut-out "$(no_answer)"; }
}

# Records an answer to a GET that a healthy webhook may give too.
doubt() { doubt=$1 doubt_text=$2; }

judge_reach() {
  case $code:$message in
    000:*) if [ "$connected" = 0.000000 ]; then saw shut-out "$(no_answer)"; else saw firewall "no answer from the Service"; fi ;;
    *'denied the request'* | *'denied request'*) doubt denied "$(said)" ;;
    *'tls: certificate required'* | *'tls: bad certificate'* | *'tls: unknown certificate'*)
      [ -z "$needs_handler" ] || doubt wants-client-certificate "$(said)" ;;
    *'tls: handshake failure'*)
      if [ -n "$PROXY_ONLY" ]; then doubt handshake-failure "$(said)"
      elif [ -n "$needs_handler" ]; then doubt wants-client-certificate "$(said)"; fi ;;
    *'trying to reach'*EOF* | *'trying to reach'*'connection reset'* | *'trying to reach'*'broken pipe'* | *'trying to reach'*'stream error'*)
      doubt dropped "$(said)" ;;
    *'trying to reach'* | *'no endpoints'* | *'no service port'* | '404:"services'* | '404:"endpoints'*) judge_connection not-listening ;;
    403:*services/proxy* | 429:?* | 5??:?*) saw shut-out "$(no_answer)" ;;
    429:) if grep -q '^Too many requests, please' "$body"; then saw shut-out "$(no_answer)"; else doubt backend-busy "$shown answers 429"; fi ;;
    401:?*) unauthorized=1 answered=1 ;;
    50[234]:) doubt backend-busy "$shown answers $code" ;;
    500:) doubt backend-error "$shown answers 500" ;;
    404:*) [ -z "$needs_handler" ] || judge_not_found ;;
    *) answered=1 ;;
  esac
}

# src/prober/judge/classify.rs says whose these bodies are. They count only where no review can be sent.
judge_not_found() {
  case $(cat "$body"; echo .) in
    '404 page not found'?. | '404: Not Found.' | '{"detail":"Not Found"}.' | *'URL was not found'*) doubt no-handler "no handler on $shown (404)" ;;
    . | '404 page not found.' | *' GET'*) doubt post-only "$shown answers 404 to a GET" ;;
    *) doubt unknown-not-found "$shown answers 404 to a GET" ;;
  esac
}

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

# Sends the handler a review, since only that tells a broken one from one that dislikes a GET.
resolve_doubt() {
  outcome=''
  if [ -n "$needs_handler" ] && [ -z "$PROXY_ONLY" ]; then
    [ -z "$answered" ] || { saw handler-fails "only some requests are answered: $doubt_text"; return; }
    review_by_twin $handlers
    # A twin speaks for one pod, which may even be an old one, so a good answer is checked at each ready pod.
    case $outcome in '' | answered) review_directly <$scratch/pods ;; esac
  fi
  case $outcome:$doubt in
    answered:*) ;;
    not-found:*) saw no-handler "no handler on $shown (404)" ;;
    refused:*) saw lacks-client-certificate "$heard" ;;
    # A healthy handler may fail a review of a kind that is not its own, and no GET has reached it yet.
    failed:denied) answers_get <$scratch/pods || saw handler-fails "a review fails: $heard" ;;
    failed:*) saw handler-fails "$doubt_text, and a review fails too: $heard" ;;
    # The canary tells whether anything listens behind a dropped connection.
    :dropped) if [ -n "$PROXY_ONLY" ]; then saw dropped "$doubt_text"; else saw dropped "$doubt_text" $unproved; fi ;;
    *) saw "$doubt" "$doubt_text" ;;
  esac
}

review_by_twin() {
  while [ $# != 0 ] && [ "$1" != "$shown" ]; do shift 2; done
  [ $# != 0 ] || return
  # The ClusterIP leads to an old pod for a moment longer, and the twin would keep that connection.
  find_age; [ "$age" -ge 3 ] || sleep $((3 - age))
  call_twin "$2" || return
  heard=$(said)
  case $message in
    *'denied the request'*) outcome=answered ;;
    *' x509: '* | *'root certificates'*) ;;
    *'tls: certificate required'* | *'tls: bad certificate'* | *'tls: unknown certificate'* | *'tls: handshake failure'*) outcome=refused ;;
    *'could not find the requested resource'*) outcome=not-found ;;
    *': Post '* | *'deadline exceeded'* | *'error on the server'* | *'unable to handle'* | *'unable to return'* | *'too many requests'*) outcome=failed ;;
    *) outcome=answered ;;
  esac
}

review_directly() {
  review='<admission review>'
  ! has "$conversions" "$shown" || review='<conversion review>'
  while [ -z "$is_shut_out" ] && read -r address pod; do
    answer=$(dial "$shown" -k -H Content-Type:application/json -d "$review" -w '%{http_code}' 2>/dev/null)
    case $?:$answer:$doubt:$outcome in
      0:404:*) outcome=not-found; return ;;
      0:429:* | 0:5??:*) outcome=failed heard="HTTP $answer"; return ;;
      0:*) outcome=answered ;;
      # Only a twin can have the client certificate that the lost connection may be about.
      52:*:dropped: | 92:*:dropped:) outcome=failed heard='no answer'; return ;;
      28:*) is_shut_out=1 ;;
    esac
  done
}

answers_get() {
  has_answered=''
  while read -r address pod; do
    case $(dial "$shown" -k -w '%{http_code}' 2>/dev/null) in 000 | 404 | 429 | 5??) return 1 ;; esac
    has_answered=1
  done
  [ -n "$has_answered" ]
}

# The admission stage.

admission() { survey; aim "$canary"; repeat judge_admission "$streak" "$trigger"; }

judge_admission() {
  if is_called; then is_loaded=1
  else
    case $message in
      # The release's own webhook guards ConfigMaps, and its failed call tells as much as the canary's.
      *": Post \\\"https://$host:$port/"*) ;;
      *'denied the request'* | *'denied request'*) saw denied "$(said)"; return ;;
      '') saw canary-not-called "the apiserver is still loading the gate's test webhook"; return ;;
      *) saw canary-not-called "the apiserver has not called the canary: $(said)"; return ;;
    esac
  fi
  # The message holds names that a chart chose, so each pattern has a space, which no name can have.
  case $any_certificate:$message in
    # Go checks the dates and the name before the chain.
    *'signed by unknown authority'* | yes:*' x509: '*) ;;
    *' x509: '*) judge_certificate ;;
    *'tls: certificate required'* | *'tls: bad certificate'* | *'tls: unknown certificate'*) system_trusts=1 ;;
    *'with ClusterIP'*) saw headless "$(said)" ;;
    *': Post '* | *'deadline exceeded'*) judge_connection not-routed ;;
    # The backend itself answered, so the system's roots trust its certificate.
    *) system_trusts=1 ;;
  esac
}

judge_certificate() {
  case $message in
    *'has expired'*) saw expired "$(said)" ;;
    *'is valid for'* | *'not valid for any'* | *'Common Name'*) saw wrong-name "$(said)" ;;
    *) saw bad-certificate "$(said)" ;;
  esac
}

# The trust stage.

trust() {
  survey
  judged='' mismatch=$fault absence=$fault subject="the release's caBundle"
  for twin in $lone_twins; do trust_by_twin "$twin" || saw canary-not-called "the apiserver has not called the twin: $(said)"; done
  while read -r role arrival object details; do
    case $arrival in certain) absence=$fault ;; likely) absence=$slow ;; *) absence=$unproved ;; esac
    case $role in
      admission | conversion) trust_entry $details ;;
      unseen) saw unseen "$object $details" ;;
      unavailable) saw unavailable "$object is not Available: $details" $absence ;;
      # Where all configurations are listed, one of another name may have taken its place.
      missing) [ "$is_listed:$is_dialled:$arrival" = 1:1:certain ] || saw configuration-missing "$object does not exist" $absence ;;
      silent) [ -n "$is_listed" ] || saw not-dialled "$object no longer dials it" ;;
    esac
  done <$scratch/survey
  if [ -n "$is_dialled$lone_twins" ]; then return; fi
  if [ -n "$registers" ]; then saw not-registered "no configuration dials it yet"
  else saw no-configuration "no configuration is known to dial it"; fi
}

trust_entry() {
  bundle=$3 subject="the caBundle of $1 in $object" by_twin='' twin_is_empty=''
  case $bundle in skip) return ;; '') [ -n "$system_trusts" ] || saw empty-bundle "$subject is empty" $absence; return ;; esac
  ! has "$judged" "$arrival:$bundle" || return
  judged="$judged $arrival:$bundle"
  # A hook that runs after the gate may still replace the caBundle of a configuration that the chart declares.
  if [ "$arrival" = certain ] || [ -n "$is_listed" ] && [ "$arrival" != later ]; then mismatch=$fault; else mismatch=$slow; fi
  if find_twin <$scratch/survey && trust_by_twin "$twin"; then
    # A twin keeps its connection, so it speaks for one replica. After an upgrade that may be an old one.
    [ "$level" = $proved ] && [ $((pods > 1 || had_old_pods)) = 1 ] || return
    by_twin=1
  fi
  write_cas; has_negative=$?
  if [ -s $scratch/ca.pem ]; then visit_replicas
  elif [ $has_negative != 0 ]; then saw wrong-ca "$subject does not verify the served certificate: its CA has a negative serial number" $mismatch
  else saw empty-bundle "$subject is empty" $absence; fi
}

# Writes ca.pem, and fails if it has left a CA out. Go passes over one whose serial number is negative, and
# OpenSSL does not. That number follows two headers and the version.
write_cas() {
  echo "$bundle" | base64 -d 2>/dev/null | awk '/^-----BEGIN CERTIFICATE/ { begin = $0; getline; n = 0
      for (i = 1; i <= 24; i += 4) { v = 0
        for (j = 0; j < 4; j++) v = v * 64 + index("BCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", substr($0 "=", i + j, 1))
        b[n++] = int(v / 65536); b[n++] = int(v / 256) % 256; b[n++] = v % 256 }
      p = 0; for (j = 0; j < 2; j++) p += b[p + 1] > 128 ? b[p + 1] - 126 : 2
      keep = b[p + (b[p] == 160 ? 7 : 2)] < 128; if (keep) print begin; else negative = 1 }
    keep { print } /^-----END/ { keep = 0 } END { exit negative }' >$scratch/ca.pem
}

# A twin counts only while its caBundle is the real entry's.
find_twin() {
  while read -r its_role _ _ twin _ its_bundle; do
    if [ "$its_role" != twin ] || ! has "$twins" "$twin"; then continue; fi
    [ "$its_bundle" != "$bundle" ] || return 0
    [ -n "$its_bundle" ] || twin_is_empty=1
  done
  false
}

# Fails where the apiserver has not come as far as the certificate.
trust_by_twin() {
  call_twin "$1" || return
  case $message in
    *'root certificates'*) saw empty-bundle "$subject holds no certificate that the apiserver can read" $absence ;;
    *'signed by unknown authority'*) saw wrong-ca "$subject does not verify the served certificate: $(said)" $mismatch ;;
    *' x509: '*) judge_certificate ;;
    *'remote error: tls'*) ;;
    *': Post '* | *'deadline exceeded'* | *'with ClusterIP'*) false ;;
  esac
}

# Visits up to 30 replicas with the CAs in ca.pem.
visit_replicas() {
  # A cluster may keep no Endpoints objects. The ClusterIP then leads to one of the pods.
  if [ -z "$changed" ] && fetch "/api/v1/namespaces/$namespace/services/$service" 'ip = at[".spec.clusterIP"]
    n = split(target, word, ":"); print (ip ~ /:/ ? "[" ip "]" : ip) ":" word[n], "behind the Service"'; then
    pods=1; cat $scratch/found >$scratch/pods
  fi
  visited=0 served='' refusing='' blocked=''
  while [ "$level" -lt $fault ] && [ $((visited += 1)) -le 30 ] && read -r address pod; do
    dial / --cacert $scratch/ca.pem 2>$scratch/error; status=$?; read -r error <$scratch/error
    case $status:$error in
      # These come after the certificate has passed. An alert in the handshake, which is 35, comes before.
      [018]:* | 1[68]:* | 5[256]:* | 92:* | 60:*X509-issuer* | 28:*'bytes received'*) served=1 ;;
      60:*'digest algorithm too weak'*) saw bad-certificate "pod $pod serves a certificate that is signed with SHA-1 or MD5" ;;
      60:* | 77:*) served=1
        if ! go_may_accept; then saw wrong-ca "$subject does not verify the served certificate of pod $pod" $mismatch
        elif [ -z "$by_twin" ]; then saw beyond-curl "curl cannot judge this certificate: $error"; fi ;;
      7:*) refusing=$pod ;;
      *) blocked=$pod; [ -n "$served" ] || break ;;
    esac
  done <$scratch/pods
  # A refusal by all proves nothing, since some network policies refuse rather than drop.
  [ -z "$served" ] || [ -z "$refusing" ] || saw replica-not-listening "pod $refusing is ready, but the connection to it was refused"
  [ "$by_twin:$pods" != 1:1 ] || return 0
  [ -z "$blocked$refusing" ] || [ -z "$twin_is_empty" ] || saw twin-behind "the gate's own twin has no caBundle yet"
  [ -z "$blocked$refusing" ] || saw pods-blocked "cannot reach pod $blocked$refusing from here, so its certificate was not seen"
  [ "$pods" != 0 ] || saw no-endpoint "the Service has no ready endpoint"
}

describe_leaf() { dial / -k -w '%{certs}' 2>/dev/null | sed '/^-----BEGIN/q' >$scratch/leaf; }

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

# Waiting. src/prober/patience.rs has the same rules.

restart_clock() { started=0; clock; started=$now now=0 since=0 fault_since=''; }

# How many seconds ago a pod last joined or left the Service. It is 0 where that is not known.
find_age() {
  age=0
  case $changed in [0-9]*) age=$(($(date +%s) - $(date -u -d "$changed" +%s))) ;; esac
  age=$((age < 0 ? 0 : age))
}

# An operator has had its time to register since its pods last changed, so a later deploy need not wait again.
find_quiet_since() {
  [ -z "$quiet_since" ] || return 0
  find_age; quiet_since=$((now - age))
}

# Sets the time at which the present symptom is given up on, and how it then ends.
set_deadline() {
  ending=unproved
  if [ "$is_guess:$kind" = 1:no-configuration ]; then deadline=0
  elif [ -n "$STRICT" ] || [ "$level:$is_guess" = $fault: ]; then
    ending=failed
    if [ "$stage:$settled" = rollout: ]; then deadline=$ROLLOUT_LIMIT fault_since=''
    else [ -n "$fault_since" ] || fault_since=$now; deadline=$((fault_since + LIMIT)); fi
  elif [ "$level" = $unproved ] || [ "$kind" = "$settled" ]; then deadline=0
  elif [ "$stage:$level" = rollout:$fault ]; then deadline=$ROLLOUT_LIMIT
  elif [ -n "$is_guess" ] && [ "$stage" != rollout ]; then find_quiet_since; deadline=$((quiet_since + LIMIT))
  elif has 'not-registered configuration-missing' "$kind"; then find_quiet_since; deadline=$((quiet_since + LIMIT / 2))
  # The host of a sentinel waits for every replica anyway, and nothing would probe the last one.
  elif [ "$SENTINEL:$kind" = 1:short-of-replicas ]; then deadline=$PATIENCE
  else deadline=$((since + (level == slow ? LIMIT / 2 : LIMIT))); fi
  if [ $ending = failed ]; then last=$((ROLLOUT_LIMIT + LIMIT)); else last=$PATIENCE; fi
  deadline=$((deadline > last ? last : deadline))
}

# Writes the probe's last line. src/prober/outcome.rs has the same words.
conclude() { last_line="webhook-gate: $1"; printf '%s\n' "$last_line"; printf '%s\n' "$last_line" >/dev/termination-log; }

give_up() {
  conclude "failed after $now""s""$(test -z "$WARN_ONLY" || echo ', but let through by --warn-only'): $(plain "$target $stage: $cause. $remedy")"
  tell WebhookNotReady "$target $stage: $cause. $remedy"
  [ -z "$WARN_ONLY" ] || finish
  # New pods may take as long as the host allows.
  [ "$stage" = rollout ] || : >$scratch/broken
  # A sentinel exits once, to leave its message. After that, restarts would only add back-off.
  if [ -n "$SENTINEL" ] && [ -f $scratch/failed ]; then trip $TRIPWIRE; restart_clock; return; fi
  printf 'before the restart: %s\n' "$last_line" >$scratch/failed
  exit 1
}

leave_unproved() {
  log "$target $stage: unproved: $(plain "$cause")"
  gaps="$gaps; $target $stage: $cause"
  [ "$kind" = "$settled" ] || tell WebhookUnproved "$target $stage: $cause. $remedy"
  # A pod that is just being replaced looks blocked too, so that takes a second round.
  [ "$kind" != pods-blocked ] || [ "$kind" = "$settled" ] || waited=1
  # The other stages of a wrong guess would only find the same.
  [ -z "$is_guess" ] || [ "$level" -lt $blind ] || is_over=1
}

# The kubelet's probe prints the file, which puts the cause into the pod's events.
show_progress() {
  if [ "$cause" != "$shown_cause" ]; then
    shown_cause=$cause progress="$target $stage: waiting: $(plain "$cause")"
    printf '%s\n' "$progress" >$scratch/progress
  fi
  [ "$progress" = "$logged" ] || ! log "$progress" || logged=$progress
}

# Repeats the check of $stage until it is proved or its time is up. "settled" is how it ended in the last round.
settle() {
  shown_cause='' logged='' symptom='' fault_depth=-1
  while :; do
    level=$proved kind=proved pause=1
    "$stage"
    [ "$level" != $proved ] || { log "$target $stage: proved"; return; }
    # A guess that a configuration dials is as good as declared.
    [ -z "$is_guess" ] || survey
    [ "$stage" != rollout ] || is_surveyed=''
    # A fault ends only with a look that gets further than the one that saw it.
    if [ "$level" = $fault ]; then fault_depth=$depth fault_kind=$kind fault_cause=$cause fault_remedy=$remedy
    elif [ "$depth" -le "$fault_depth" ]; then level=$fault kind=$fault_kind cause=$fault_cause remedy=$fault_remedy
    else fault_depth=-1; fi
    clock
    [ "$kind" = "$symptom" ] || symptom=$kind since=$now
    set_deadline
    if [ "$now" -ge "$deadline" ]; then
      [ $ending = failed ] || { leave_unproved; return; }
      give_up
    fi
    show_progress
    waited=1 is_surveyed=''
    if [ "$pause" -gt 1 ]; then sleep "$pause"; elif [ "$now" -lt 10 ]; then sleep 0.3; else sleep 1; fi
  done
}

# Reads a target's argument, which is pairs of a key and a value.
read_target() {
  service='' workloads='' paths='' reads='' twins='' lone_twins='' handlers=''
  follows_paths='' is_listed='' registers='' is_guess='' any_certificate=''
  while [ $# != 0 ]; do
    case $1:$2 in
      # A chart's own gate writes "-" for what the release's values turn off.
      service:- | workload:*/- | path:/- | *:/apis/*/-) ;;
      namespace:*) namespace=$2 ;;
      service:*) service=$2 ;;
      port:*) port=$2 ;;
      proxy:*) proxy=$2 ;;
      workload:*) workloads="$workloads $2" ;;
      path:*) paths="$paths $2" ;;
      certain:* | likely:* | later:* | own:*) reads="$reads $1 $2" ;;
      config-map:*) config_map=$2 ;;
      canary:*) canary=$2 ;;
      twin:*) twins="$twins $2" ;;
      lone-twin:*) lone_twins="$lone_twins $2" ;;
      # A path is followed by the twin that posts to it.
      handler:* | by:*) handlers="$handlers $2" ;;
      is:following-paths) follows_paths=1 ;;
      is:listed) is_listed=1 ;;
      is:registering) registers=1 ;;
      is:inferred) is_guess=1 ;;
      is:unverified) any_certificate=yes ;;
    esac
    shift 2
  done
  target=$namespace/$service:$port host=$service.$namespace.svc
  streak=36 had_old_pods=0 changed='' quiet_since='' is_surveyed='' is_loaded='' system_trusts='' is_over=''
}

finish() {
  [ -n "$SENTINEL" ] || exit 0
  : >$scratch/passed
  # The host takes a workload without replicas for ready, and gives it one again on the next deploy.
  [ -z "$SCALE" ] || { method="$merge {\"spec\":{\"replicas\":0}}"; ask "$SCALE"; }
  sleep 2147483647 &
  wait
}

restart_clock
[ ! -f $scratch/passed ] || rm $scratch/passed
echo probing >$scratch/progress
# The host's wait ends only now, so that whoever then looks finds the cause in the log and in the pod's status.
[ ! -f $scratch/failed ] || { cat $scratch/failed; trip $TRIPWIRE; }
if [ -n "$PROXY_ONLY" ]; then stages=reach; else stages='rollout reach admission trust'; fi
# What passed before a wait may no longer hold, so the last round is one without any.
waited=1 settled=''
while [ -n "$waited" ]; do
  waited='' number=0 gaps='' probed=''
  for words; do
    number=$((number + 1))
    read_target $words
    [ -n "$service" ] || continue
    probed="$probed $target"
    for stage in $stages; do
      eval "settled=\$settled_$stage$number"
      settle
      eval "settled_$stage$number=\$kind"
      [ -z "$is_over" ] || break
    done
  done
done
clock
[ -z "$PROXY_ONLY" ] || gaps="$gaps; --proxy-only leaves out every stage but reach"
if [ -n "$gaps" ]; then conclude "passed after $now""s, but unproved: $(plain "$gaps" | cut -c3-)"
elif [ "$number" -gt 5 ]; then conclude "passed after $now""s: proved every webhook"
else conclude "passed after $now""s: proved$probed"; fi
finish
