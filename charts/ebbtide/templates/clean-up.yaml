{{- /*
A controller that has gone, or has lost its rights to a namespace, cannot take its marks off the
pods there. These Jobs do so afterwards, with rights of their own that last only as long as they do.
*/}}
{{- define "ebbtide.cleanUp" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $name := printf "%s-%s" (include "ebbtide.name" $root | trunc 50 | trimSuffix "-") .hook }}
{{- $role := printf "%s:%s" $root.Release.Namespace $name | quote }}
{{- $hook := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
{{- /* Rights to the whole cluster also serve a namespace that has been deleted meanwhile. */}}
{{- $everywhere := or $values.guard.enabled $values.rbac.nodes $values.rbac.tokenReviews $values.watchPools.enabled }}
{{- $all := and $everywhere (eq .hook "post-delete") }}
{{- $webhooks := and $all $values.guard.enabled }}
{{- $finalizers := and $all $values.watchPools.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}, annotations: {{ $first }}}
{{- range ternary (list "") .namespaces $everywhere }}
{{- $kind := ternary "ClusterRole" "Role" $everywhere }}
{{- $head := printf "{name: %s, namespace: %q, annotations: %s}" $role . $first }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ $head }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, delete]}
  {{- if $webhooks }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ include "ebbtide.webhooks" $root }}]
    verbs: [delete]
  {{- end }}
  {{- if $finalizers }}
  - {apiGroups: [autoscaling.ebbtide], resources: [pools], verbs: [list, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ $head }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}, annotations: {{ toJson $hook }}}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext: {{- toYaml $values.podSecurityContext | nindent 8 }}
      containers:
        - name: clean-up
          image: {{ include "ebbtide.image" $root }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [ebbtide]
          args:
            - clean-up
            - {{ printf "--installation=%s" (include "ebbtide.installation" $root) | quote }}
            {{- if $webhooks }}
            - --webhooks={{ include "ebbtide.webhooks" $root }}
            {{- end }}
            {{- if $finalizers }}
            - --pools
            {{- end }}
            {{- if $all }}
            - --all-namespaces
            {{- else }}
            {{- range .namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml $values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
{{- end -}}

{{- if .Values.rbac.create }}
{{- $namespaces := prepend .Values.rbac.namespaces .Release.Namespace | uniq }}
{{- include "ebbtide.cleanUp" (dict "root" . "hook" "post-delete" "namespaces" $namespaces) }}
{{- $role := printf "%s:%s" .Release.Namespace (include "ebbtide.name" .) }}
{{- $before := lookup "rbac.authorization.k8s.io/v1" "Role" .Release.Namespace $role }}
{{- $dropped := dig "metadata" "annotations" "ebbtide/namespaces" "" $before | splitList " " | compact }}
{{- range $namespaces }}{{ $dropped = without $dropped . }}{{ end }}
{{- if $dropped }}
{{- include "ebbtide.cleanUp" (dict "root" . "hook" "post-upgrade" "namespaces" $dropped) }}
{{- end }}
{{- end }}
