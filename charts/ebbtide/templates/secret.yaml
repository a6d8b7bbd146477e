{{- $own := dict (include "ebbtide.name" .) .Values.token (include "ebbtide.proxy.name" .) .Values.proxy.token }}
{{- range $name, $token := $own }}
{{- if not $token.existingSecret }}
{{- $present := lookup "v1" "Secret" $.Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "ebbtide.labels" $ | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $present | quote }}
{{- end }}
{{- end }}
