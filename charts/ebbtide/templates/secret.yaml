{{- if not .Values.token.existingSecret }}
{{- $present := lookup "v1" "Secret" .Release.Namespace (include "ebbtide.name" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $present | quote }}
{{- end }}
