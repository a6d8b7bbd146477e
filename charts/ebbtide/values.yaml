image:
  # Required. Build the Dockerfile, and push it to a registry of your own.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Ebbtide file: as text (--set-file config=ebbtide.yaml), or as a map, whose backend is
# kubernetes by default. A change is reloaded without a restart.
config:
# Or a ConfigMap of your own, with the key ebbtide.yaml.
existingConfigMap: ""

# Controllers. By default two if `config` has a `store`, and otherwise one. With
# existingConfigMap, set it to two or more if that file has a store.
replicas:

token:
  # A Secret with the administrator's token. Without one, a token is generated once.
  existingSecret: ""
  key: token

# Marks the pods of this release. By default NAMESPACE/RELEASE. After a change, those that run
# are no longer recognised.
installation: ""

# The host by which workers reach the controller. By default the Service's DNS name.
# A change replaces the pods that Ebbtide created.
advertise: ""

service:
  clusterIP: ""
  annotations: {}

tls:
  # A kubernetes.io/tls Secret whose certificate names the advertised host.
  existingSecret: ""
  # Its entry that proxies trust: ca.crt if the certificate is renewed, "" for a public authority.
  caKey: tls.crt

# `ebbtide proxy`, for pools of kind service. It runs only if it has a port.
proxy:
  # Its Service's ports, such as {port: 80, targetPort: 8080}, where the target is the port in a
  # pool's `listen`. Each may also have a name, a nodePort and an appProtocol. By default one for
  # each service in `config`, and for each of a team's `ports`.
  ports: []
  replicas: 2
  service:
    type: ClusterIP
    annotations: {}
  # Secrets to mount at /etc/tls/NAME, for a pool's `tls`.
  tlsSecrets: []
  token:
    # A Secret with the proxies' token. Without one, a token is generated once.
    existingSecret: ""
    key: token
  healthPort: 7312
  # A proxy that is leaving takes new connections for this long,
  preStopSeconds: 15
  # and has this long to finish its requests.
  terminationGracePeriodSeconds: 3600
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

watchPools:
  # Also runs the Pool resources of the whole cluster. Turn it on in only one release.
  enabled: false
  # Installs and upgrades their definition, which an uninstall leaves in place.
  installCRD: true

guard:
  # Makes rollouts, node drains and `kubectl delete` wait for a pod's holds, and gives the pods of
  # existing workloads the controller's address. The API server must be able to reach this port.
  enabled: true
  # The firewall of a private GKE cluster lets this one through.
  port: 10250

keda:
  # Serves the external scaler on port 7313, and lets the controller manage KEDA's objects.
  enabled: false
  tls:
    # A kubernetes.io/tls Secret for the scaler. By default the API's, if it has one.
    existingSecret: ""
  clientCA:
    # With it, only a client whose certificate this authority signed is served.
    existingSecret: ""
    key: ca.crt

persistence:
  # Not used with a `store`. Otherwise, without it, every hold, pause and pushed event is lost
  # with the controller's pod.
  enabled: true
  existingClaim: ""
  # By default the cluster's. "-" is no class, for a volume that was made by hand.
  storageClass: ""
  size: 1Gi

serviceAccount:
  create: true
  # By default the release's.
  name: ""
  annotations: {}

rbac:
  create: true
  # Where pools may be, besides the release's namespace.
  namespaces: []
  # Turn it off if every pool scales a workload that exists already.
  createWorkloads: true
  # For a command as busy_probe, to signal a worker that is under a shell or beside a sidecar, and
  # to kill a pod that lingers after finishing its task.
  exec: true
  # For node_based, and to replace held pods on a cordoned node.
  nodes: true
  # For holds that pods declare over the API, and for teams' Kubernetes tokens.
  tokenReviews: true
  # The Secrets that {secret: NAME, key: KEY} in the file may name, in each of those namespaces.
  secrets: []
  # Added to each Role, as for a custom workload and its scale subresource.
  extraRules: []

extraArgs: []
# These also fill in ${NAME} in the file.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Or each start would make the state's files readable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
