{{- define "ebbtide.name" -}}
{{- $name := ternary .Release.Name (printf "%s-ebbtide" .Release.Name) (contains "ebbtide" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ebbtide.labels" -}}
{{ include "ebbtide.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "ebbtide.metadata" -}}
name: {{ include "ebbtide.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "ebbtide.labels" . | nindent 2 }}
{{- end -}}

{{- define "ebbtide.serviceAccount" -}}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.name is needed when serviceAccount.create is false" -}}
{{- end -}}
{{- .Values.serviceAccount.name | default (include "ebbtide.name" .) -}}
{{- end -}}

{{- /* Not empty if the state is in PostgreSQL, where controllers can share it. */}}
{{- define "ebbtide.shared" -}}
{{- $file := .Values.config | default dict -}}
{{- $several := gt (int .Values.replicas) 1 -}}
{{- if kindIs "string" $file -}}
  {{- /* By pattern too, since a variable can make it text that Helm does not read as YAML. */}}
  {{- $file = ternary (dict "store" true) (fromYaml $file) (regexMatch "(?m)^store: *[^\\s#]" $file) -}}
{{- end -}}
{{- if or $file.store (and $several .Values.existingConfigMap) -}}
yes
{{- else if $several -}}
{{- fail "several replicas need a PostgreSQL `store` in the file" -}}
{{- end -}}
{{- end -}}

{{- define "ebbtide.replicas" -}}
{{- .Values.replicas | default (ternary 1 2 (empty (include "ebbtide.shared" .))) | int -}}
{{- end -}}

{{- define "ebbtide.host" -}}
{{- .Values.advertise | default (printf "%s.%s.svc" (include "ebbtide.name" .) .Release.Namespace) -}}
{{- end -}}

{{- define "ebbtide.url" -}}
{{- $host := include "ebbtide.host" . -}}
http{{ if .Values.tls.existingSecret }}s{{ end }}://{{ ternary (printf "[%s]" $host) $host (contains ":" $host) }}:7311
{{- end -}}

{{- define "ebbtide.installation" -}}
{{- .Values.installation | default (printf "%s/%s" .Release.Namespace .Release.Name) -}}
{{- end -}}

{{- /* The controller names the guard's webhook configurations after their Service. */}}
{{- define "ebbtide.webhooks" -}}
{{- printf "%s.%s.svc" (include "ebbtide.name" .) .Release.Namespace -}}
{{- end -}}

{{- define "ebbtide.image" -}}
{{- $repository := required "set image.repository: build the Dockerfile, and push it to a registry of your own" .Values.image.repository -}}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end -}}

{{- define "ebbtide.health" -}}
httpGet: {path: /healthz, port: api, scheme: {{ if .Values.tls.existingSecret }}HTTPS{{ else }}HTTP{{ end }}}
timeoutSeconds: 5
{{- end -}}
