{{- if .Values.guard.enabled }}
{{- $webhooks := include "ebbtide.webhooks" . }}
{{- /* The controller fills these in. They are the release's, so that they go when the guard does. */}}
{{- range list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $webhooks }}
  labels: {{- include "ebbtide.labels" $ | nindent 4 }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $name := printf "%s:%s:guard" .Release.Namespace (include "ebbtide.name" .) | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
rules:
  {{- /* A server-side apply names its object, so even `create` is limited to this one. */}}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $webhooks }}]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{- include "ebbtide.subjects" . | nindent 2 }}
{{- end }}
{{- end }}
