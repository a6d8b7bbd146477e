{{- if and .Values.persistence.enabled (not .Values.persistence.existingClaim) (not (include "ebbtide.shared" .)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "ebbtide.metadata" . | nindent 2 }}
  annotations:
    # Pods outlive the release, and their holds are here.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ ternary "" . (eq . "-") | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
{{- end }}
