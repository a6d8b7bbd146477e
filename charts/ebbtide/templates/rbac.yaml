{{- define "ebbtide.rules" -}}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
{{- /* The guard checks with a dry run that the API server calls it. */}}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch, create, delete]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get, list, watch]}
- apiGroups: [apps]
  resources: [deployments/scale, statefulsets/scale, replicasets/scale]
  verbs: [get, patch]
{{- if .keda.enabled }}
{{- /* A server-side apply is a patch, and the first one a create as well. */}}
- {apiGroups: [keda.sh], resources: [scaledobjects, scaledjobs], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- if .rbac.createWorkloads }}
- {apiGroups: [""], resources: [pods], verbs: [create]}
- {apiGroups: [""], resources: [podtemplates], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [create, patch, delete]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [create, patch]}
{{- end }}
{{- if .rbac.exec }}
{{- /* A WebSocket begins as a GET. Newer API servers also ask for create. */}}
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
{{- end }}
{{- /* Never with an empty list of names, which would mean all of them. */}}
{{- with .rbac.secrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
{{- end }}
{{- with .rbac.extraRules }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "ebbtide.subjects" -}}
- kind: ServiceAccount
  name: {{ include "ebbtide.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end -}}

{{- if .Values.rbac.create }}
{{- /* Releases in two namespaces may have the same name. */}}
{{- $name := printf "%s:%s" .Release.Namespace (include "ebbtide.name" .) | quote }}
{{- range prepend .Values.rbac.namespaces .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- include "ebbtide.labels" $ | nindent 4 }}
  {{- if eq . $.Release.Namespace }}
  # The next upgrade cleans up those of these that it drops.
  annotations: {ebbtide/namespaces: {{ join " " $.Values.rbac.namespaces | quote }}}
  {{- end }}
rules: {{- include "ebbtide.rules" $.Values | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- include "ebbtide.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- include "ebbtide.subjects" $ | nindent 2 }}
{{- end }}
{{- if or .Values.rbac.nodes .Values.rbac.tokenReviews }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
rules:
  {{- if .Values.rbac.tokenReviews }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- if .Values.rbac.nodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- end }}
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
