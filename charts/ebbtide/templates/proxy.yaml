{{- $ports := include "ebbtide.proxy.ports" . | fromJsonArray }}
{{- $proxy := .Values.proxy }}
{{- $trusts := and .Values.tls.existingSecret .Values.tls.caKey }}
{{- if $ports }}
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.proxy.metadata" . | nindent 2 }}
  {{- with $proxy.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $proxy.service.type }}
  selector: {{- include "ebbtide.proxy.selector" . | nindent 4 }}
  ports: {{- toYaml $ports | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "ebbtide.proxy.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ebbtide.proxy.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "ebbtide.proxy.metadata" . | nindent 2 }}
spec:
  replicas: {{ $proxy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "ebbtide.proxy.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ebbtide.proxy.selector" . | fromYaml) $proxy.podLabels | toYaml | nindent 8 }}
      {{- with $proxy.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int $proxy.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        # It lists no service's port, or each new service would replace these pods.
        - name: proxy
          image: {{ include "ebbtide.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [ebbtide]
          args:
            - proxy
            - --host=0.0.0.0
            - --health=0.0.0.0:{{ $proxy.healthPort }}
            {{- range $proxy.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: EBBTIDE_URL, value: {{ include "ebbtide.url" . | quote }}}
            {{- include "ebbtide.proxy.token" . | nindent 12 }}
            {{- if $trusts }}
            - {name: EBBTIDE_CA_FILE, value: /etc/ebbtide-tls/ca.crt}
            {{- end }}
          # No liveness probe: while the controller is away, a restart would lose the workers' list.
          startupProbe:
            tcpSocket: {port: {{ $proxy.healthPort }}}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            tcpSocket: {port: {{ $proxy.healthPort }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with $proxy.preStopSeconds }}
          lifecycle:
            # Nodes go on sending new connections until they have heard that this pod is leaving.
            preStop:
              exec: {command: [sleep, {{ . | quote }}]}
          {{- end }}
          resources: {{- toYaml $proxy.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $trusts }}
            - {name: authority, mountPath: /etc/ebbtide-tls, readOnly: true}
            {{- end }}
            {{- range $index, $secret := $proxy.tlsSecrets }}
            - {name: tls-{{ $index }}, mountPath: {{ printf "/etc/tls/%s" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $trusts }}
        - name: authority
          secret:
            secretName: {{ .Values.tls.existingSecret | quote }}
            # Not the controller's key.
            items: [{key: {{ .Values.tls.caKey | quote }}, path: ca.crt}]
        {{- end }}
        {{- range $index, $secret := $proxy.tlsSecrets }}
        - name: tls-{{ $index }}
          secret: {secretName: {{ $secret | quote }}}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ebbtide.proxy.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with $proxy.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with $proxy.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $proxy.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $proxy.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
