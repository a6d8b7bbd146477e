{{- $name := include "ebbtide.name" . }}
{{- $host := include "ebbtide.host" . }}
{{- $tls := .Values.tls.existingSecret }}
{{- $shared := include "ebbtide.shared" . }}
{{- $keda := .Values.keda }}
{{- $kedaTLS := and $keda.enabled $keda.tls.existingSecret }}
{{- $kedaCA := and $keda.enabled $keda.clientCA.existingSecret }}
{{- if and $kedaCA (not (or $kedaTLS $tls)) }}
{{- fail "keda.clientCA needs keda.tls.existingSecret or tls.existingSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "ebbtide.replicas" . }}
  {{- if $shared }}
  # A new follower is ready, and known to the leader, before an old controller leaves.
  minReadySeconds: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  # Two controllers would each remove pods whose holds the other has.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "ebbtide.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ebbtide.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "ebbtide.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      # A Service named ebbtide would set EBBTIDE_PORT and the like.
      enableServiceLinks: false
      # As process 1, the controller would have to reap the orphans of rules' commands.
      shareProcessNamespace: true
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if and $tls (not (regexMatch "^[0-9.]+$|:" $host)) }}
      # Commands in this pod must use the certificate's name, and not every network lets a pod
      # reach itself through a Service.
      hostAliases:
        - {ip: 127.0.0.1, hostnames: [{{ $host | quote }}]}
      {{- end }}
      containers:
        - name: ebbtide
          image: {{ include "ebbtide.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [ebbtide]
          args:
            - up
            - /etc/ebbtide/ebbtide.yaml
            - --listen=0.0.0.0:7311
            - --advertise={{ $host }}
            {{- if $shared }}
            - --peer-host=$(POD_IP)
            {{- end }}
            # Even without a service, so that adding the first one restarts nothing.
            - --no-proxy
            {{- if .Values.watchPools.enabled }}
            - --watch-pools
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/etc/ebbtide-tls/tls.crt
            - --tls-key=/etc/ebbtide-tls/tls.key
            {{- end }}
            {{- if .Values.guard.enabled }}
            - --guard-listen=0.0.0.0:{{ .Values.guard.port }}
            - --guard-service={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if $keda.enabled }}
            - --keda-listen=0.0.0.0:7313
            {{- end }}
            {{- if $kedaTLS }}
            - --keda-tls-cert=/etc/ebbtide-keda-tls/tls.crt
            - --keda-tls-key=/etc/ebbtide-keda-tls/tls.key
            {{- end }}
            {{- if $kedaCA }}
            - --keda-client-ca=/etc/ebbtide-keda-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: EBBTIDE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.token.existingSecret | default $name | quote }}
                  key: {{ ternary "token" .Values.token.key (empty .Values.token.existingSecret) | quote }}
            {{- include "ebbtide.proxy.token" . | nindent 12 }}
            {{- if $shared }}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- end }}
            - name: EBBTIDE_INSTALLATION
              value: {{ include "ebbtide.installation" . | quote }}
            - {name: EBBTIDE_IMAGE, value: {{ include "ebbtide.image" . }}}
            - {name: EBBTIDE_STATE, value: /var/lib/ebbtide/state}
            {{- if not $tls }}
            # For commands in this pod. Workers are given the advertised host.
            - {name: EBBTIDE_URL, value: "http://127.0.0.1:7311"}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: api, containerPort: 7311}
            {{- if .Values.guard.enabled }}
            - {name: guard, containerPort: {{ .Values.guard.port }}}
            {{- end }}
            {{- if $keda.enabled }}
            - {name: keda, containerPort: 7313}
            {{- end }}
          startupProbe:
            {{- include "ebbtide.health" . | nindent 12 }}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            {{- if gt (include "ebbtide.replicas" . | int) 1 }}
            # Quick, so that the Service leaves out one that is paused or cut off. An only
            # controller stays in it, since it serves holds and proxies without its store.
            httpGet: {path: /readyz, port: api, scheme: {{ ternary "HTTP" "HTTPS" (empty $tls) }}}
            timeoutSeconds: 2
            periodSeconds: 2
            failureThreshold: 2
            {{- else }}
            {{- include "ebbtide.health" . | nindent 12 }}
            periodSeconds: 5
            {{- end }}
          livenessProbe:
            {{- include "ebbtide.health" . | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole directory: a file that is mounted by subPath is never updated.
            - {name: config, mountPath: /etc/ebbtide, readOnly: true}
            - {name: state, mountPath: /var/lib/ebbtide}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/ebbtide-tls, readOnly: true}
            {{- end }}
            {{- if $kedaTLS }}
            - {name: keda-tls, mountPath: /etc/ebbtide-keda-tls, readOnly: true}
            {{- end }}
            {{- if $kedaCA }}
            - {name: keda-ca, mountPath: /etc/ebbtide-keda-ca, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Values.existingConfigMap | default $name | quote }}}
        - name: state
          {{- if and .Values.persistence.enabled (not $shared) }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ $tls | quote }}}
        {{- end }}
        {{- if $kedaTLS }}
        - name: keda-tls
          secret: {secretName: {{ $kedaTLS | quote }}}
        {{- end }}
        {{- if $kedaCA }}
        - name: keda-ca
          secret:
            secretName: {{ $kedaCA | quote }}
            # The same Secret may have the client's key.
            items: [{key: {{ $keda.clientCA.key | quote }}, path: ca.crt}]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $affinity := deepCopy (.Values.affinity | default dict) }}
      {{- if and $shared (not (hasKey $affinity "podAntiAffinity")) }}
      {{- /* Only preferred, or a rollout would hang on a cluster of two nodes. */}}
      {{- $peers := dict "matchLabels" (include "ebbtide.selector" . | fromYaml) }}
      {{- $terms := list }}
      {{- range $key, $weight := dict "kubernetes.io/hostname" 100 "topology.kubernetes.io/zone" 50 }}
      {{- $terms = append $terms (dict "weight" $weight "podAffinityTerm" (dict "topologyKey" $key "labelSelector" $peers)) }}
      {{- end }}
      {{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $terms) }}
      {{- end }}
      {{- with $affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if gt (include "ebbtide.replicas" . | int) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ebbtide.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ebbtide.selector" . | nindent 6 }}
{{- end }}
