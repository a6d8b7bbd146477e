apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  {{- if not (include "ebbtide.shared" .) }}
  # A restarted controller waits only 10 s for the holds that were taken without it.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "ebbtide.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 7311, targetPort: api}
    {{- if .Values.guard.enabled }}
    - {name: guard, port: {{ .Values.guard.port }}, targetPort: guard}
    {{- end }}
    {{- if .Values.keda.enabled }}
    - {name: keda, port: 7313, targetPort: keda}
    {{- end }}
