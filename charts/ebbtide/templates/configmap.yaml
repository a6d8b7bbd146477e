{{- if and .Values.existingConfigMap .Values.config }}
{{- fail "set either config or existingConfigMap" }}
{{- end }}
{{- if not .Values.existingConfigMap }}
{{- $text := .Values.config | default dict }}
{{- if not (kindIs "string" $text) }}
{{- $text = merge (deepCopy $text) (dict "backend" "kubernetes" "pools" dict) | toYaml | printf "%s\n" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
data: {{- dict "ebbtide.yaml" $text | toYaml | nindent 2 }}
{{ end }}
