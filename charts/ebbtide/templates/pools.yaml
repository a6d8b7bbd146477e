{{- if .Values.watchPools.enabled }}
{{- if .Values.watchPools.installCRD }}
{{- range rest (splitList "---\n" (.Files.Get "pools.crd.yaml")) }}
{{- $object := fromYaml . }}
{{- $isDefinition := eq $object.kind "CustomResourceDefinition" }}
{{- if $isDefinition }}
{{- /* To delete the definition is to delete every team's Pool, so it outlasts the release. */}}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
{{- if or $isDefinition (semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $name := printf "%s:%s" .Release.Namespace (include "ebbtide.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:pools" $name | quote }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
rules:
  - {apiGroups: [autoscaling.ebbtide], resources: [pools], verbs: [list, watch, patch]}
  - {apiGroups: [autoscaling.ebbtide], resources: [pools/status], verbs: [patch]}
  # To notice that a namespace is being deleted, which no finalizer may hold up.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s:pools" $name | quote }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ printf "%s:pools" $name | quote }}}
subjects: {{- include "ebbtide.subjects" . | nindent 2 }}
---
# The chart binds this nowhere. A namespace lets the controller in with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:namespace" $name | quote }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
rules: {{- include "ebbtide.rules" (dict "keda" dict "rbac" (pick .Values.rbac "createWorkloads" "exec")) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:edit" $name | quote }}
  labels:
    {{- include "ebbtide.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [autoscaling.ebbtide], resources: [pools], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [autoscaling.ebbtide], resources: [pools/jobs], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:view" $name | quote }}
  labels:
    {{- include "ebbtide.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [autoscaling.ebbtide], resources: [pools], verbs: [get, list, watch]}
{{- end }}
{{- end }}
