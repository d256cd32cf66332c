{{- /*
Written by `webhook-gate template`. Run it again when the chart's webhooks change.

This renders the templates below once more to read their objects, so names, namespaces and
scheduling follow the release's values, and what the values turn off is not gated. A subchart's
template gets that subchart's own values.
*/}}
{{- $texts := dict }}
{{- $objects := dict }}
{{- range $place := list FILES }}
  {{- $scope := $ }}
  {{- $base := $.Template.BasePath }}
  {{- range rest $place }}
    {{- $scope = index ($scope.Subcharts | default dict) . | default dict }}
    {{- $base = print (dir $base) "/charts/" . "/templates" }}
  {{- end }}
  {{- $file := join " " $place }}
  {{- $text := "" }}
  {{- if $scope }}
    {{- $text = include (print $base (first $place)) $scope }}
  {{- end }}
  {{- $_ := set $texts $file $text }}
  {{- range regexSplit "(?m)^---.*$" $text -1 }}
    {{- $document := fromYaml . | default dict }}
    {{- range $document.items | default (list $document) }}
      {{- $key := print $file " " .kind }}
      {{- $_ := set $objects $key (append (get $objects $key | default list) .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* An object is found by its place in its file or, if its neighbours have changed, by how its name ends. */}}
{{- $found := dict }}
{{- range $id, $wanted := dict WANTED }}
  {{- $candidates := get $objects (index $wanted 0) | default list }}
  {{- range $place, $object := $candidates }}
    {{- if ternary (eq $place (index $wanted 1)) (hasSuffix (index $wanted 3) (toString $object.metadata.name)) (eq (len $candidates) (index $wanted 2)) }}
      {{- $_ := set $found $id $object }}
    {{- end }}
  {{- end }}
{{- end }}
