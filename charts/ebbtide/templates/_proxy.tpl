{{- define "ebbtide.proxy.name" -}}
{{- include "ebbtide.name" . | trunc 57 | trimSuffix "-" -}}-proxy
{{- end -}}

{{- /* A name of its own, or the controller's Service would select these pods too. */}}
{{- define "ebbtide.proxy.selector" -}}
app.kubernetes.io/name: ebbtide-proxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ebbtide.proxy.metadata" -}}
name: {{ include "ebbtide.proxy.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "ebbtide.proxy.selector" . | fromYaml) (include "ebbtide.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end -}}

{{- define "ebbtide.proxy.token" -}}
{{- $token := .Values.proxy.token -}}
- name: EBBTIDE_PROXY_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ $token.existingSecret | default (include "ebbtide.proxy.name" .) | quote }}
      key: {{ ternary "token" $token.key (empty $token.existingSecret) | quote }}
{{- end -}}

{{- /* The Service's ports, as JSON: those in the values, or else one for each service and team's port in the file. */}}
{{- define "ebbtide.proxy.ports" -}}
{{- $given := .Values.proxy.ports -}}
{{- if not $given -}}
  {{- $file := .Values.config | default dict -}}
  {{- if kindIs "string" $file }}{{ $file = fromYaml $file }}{{ end -}}
  {{- $given = list -}}
  {{- range $name, $pool := ternary $file.pools dict (kindIs "map" $file.pools) -}}
    {{- if and (kindIs "map" $pool) (eq (toString $pool.kind) "service") -}}
      {{- $port := $pool.listen | default "8080" | toString | regexFind "(^|:)[1-9][0-9]*$" | trimPrefix ":" -}}
      {{- if not $port }}{{ fail (printf "the port in `listen` of pool %s is not a number; set proxy.ports" $name) }}{{ end -}}
      {{- $given = append $given (dict "port" (atoi $port)) | uniq -}}
    {{- end -}}
  {{- end -}}
  {{- range $team := ternary $file.teams dict (kindIs "map" $file.teams) -}}
    {{- range (default dict $team).ports -}}
      {{- $given = append $given (dict "port" (int .)) | uniq -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $ports := list -}}
{{- range $given -}}
  {{- $port := merge (deepCopy .) (dict "name" (printf "port-%d" (int .port)) "targetPort" .port) -}}
  {{- if eq (int $port.targetPort) (int $.Values.proxy.healthPort) }}{{ fail "a service listens on proxy.healthPort; change one of them" }}{{ end -}}
  {{- $ports = append $ports $port -}}
{{- end -}}
{{- toJson $ports -}}
{{- end -}}
