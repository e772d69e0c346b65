# Set this to false to install nothing, as a parent chart may want to.
enabled: true
# The name of the chart's objects. If one release has this chart under two aliases, give each a name.
fullnameOverride: ""

image:
  # Build the repository's Dockerfile, and push the image where your nodes can pull it.
  repository: lameduck
  tag: ""  # Empty means the chart's appVersion.
  pullPolicy: IfNotPresent
  # The names of Secrets, for the pods' imagePullSecrets.
  pullSecrets: []

# Every replica is active, and keeps its own copy of the history of pod terminations.
replicas: 2

# A guard is an optional feature that changes how pods stop. With none on, the controller only records.
guards:
  # Delete the serving pods of a node that is shutting down, so that they leave their Services.
  # See docs/node-shutdown.md.
  nodeShutdown:
    enabled: false
    # Only write an Event for each pod that would be deleted. The guard then gets no right to delete.
    dryRun: false
    # Only pods with a lower priority are deleted. If your kubelets use
    # shutdownGracePeriodByPodPriority, give the priority at which their second group begins.
    belowPriority: 2000000000
  # Drain a node before AWS terminates, stops or reboots its instance. See docs/aws.md.
  aws:
    enabled: false
    # Only write an Event for each node that would be drained, and leave the messages in the queue.
    dryRun: false
    # The SQS queue that receives AWS's notices. The guard needs it.
    queueUrl: ""
    # The names of the Auto Scaling lifecycle hooks to answer. No other hook is ever touched.
    hooks: []
    # Set this if `hooks` is empty on purpose, as with spot instances alone. It ends the warnings.
    withoutHooks: false
    # The cluster's name, as in the tags of its Auto Scaling groups. With it, the guard also
    # completes the hook of an instance of those groups that has no Node.
    clusterName: ""
    # How long to wait for the pods of an unreachable node, before letting its instance go.
    unreachableTimeout: 1m
  # Refuse the delete or eviction of a busy pod until its job is done, which is called a hold. The
  # pod and its namespace both need the label lameduck/busy-guard=enabled. See docs/busy-pods.md.
  busyPods:
    enabled: false
    # Only write an Event for each pod that would be held. The guard then gets no right to change pods.
    dryRun: false
    # The longest hold. A pod's annotation lameduck/max-hold can only shorten it.
    maxHold: 1h
    # A pod that does not say whether it is busy is held until it has been silent for this long.
    unknownHold: 1m
    # A drain that has not retried a refused eviction for this long is taken to have given up.
    evictionLapse: 30s
    # How often the guard asks each pod whether it is busy, to keep its pod-deletion-cost current.
    pollInterval: 5s
    # The guard does not carry out a held removal that another validating webhook may have refused.
    # Name here the webhooks that treat every user's removal of a pod alike, so that it does.
    trustedWebhooks: []
    # An older name for admission.port, which wins if both are set.
    port: null
  # Add the preStop sleep and the grace period that a new pod needs, in each namespace that has the
  # label lameduck/auto-fix=enabled. See docs/auto-fix.md.
  autoFix:
    enabled: false
    # Leave pods as they are, and only log what they would get.
    dryRun: false
    # The preStop sleep for a container behind a Service. Behind a cloud load balancer it is longer.
    sleep: 5s
    # Other sleeps for the pods behind particular routes.
    sleepFor:
      # The keys are names of ingress classes, as in `{nginx: 10s}`.
      ingressClasses: {}
      # The keys are Gateways, as NAME or NAMESPACE/NAME.
      gateways: {}
      # The keys are `aws` or `gke` for load balancers that target pod IPs, a loadBalancerClass, or
      # `default` for a LoadBalancer Service with no class.
      loadBalancers: {}
    # No grace period is raised above this. A pod that already has a longer one keeps it.
    # It must be longer than every sleep above.
    maxGrace: 10m
    # Also raise the grace period of a workload if a recorded stop used 80% of it.
    nearMisses: false
  # Warn of shutdown faults in the workloads that are applied to a namespace with the label
  # lameduck/policy=warn. With lameduck/policy=enforce, also refuse new errors. See docs/policy.md.
  policy:
    enabled: false
    # Refuse nothing, and say in a warning what would have been refused.
    dryRun: false

# The HTTPS server for the admission webhooks of the busyPods, autoFix and policy guards.
admission:
  # The API server must be able to reach this port of the controller's pods. The default is 10250,
  # which the firewall of a private GKE cluster allows. With hostNetwork and on EKS it is 9443,
  # because the kubelet has port 10250 on a node's own address and on Fargate.
  port: null

# Record and guard only the pods of this namespace. Empty means all namespaces. The aws guard still
# drains every pod of a node.
watchNamespace: ""

# The text of a .lameduck.toml, which describes your own servers, images and platforms, and names
# findings to ignore. Give it as `--set-file config=.lameduck.toml`, or write it after `config: |`.
config: ""

serviceAccount:
  # Annotations for the controller's ServiceAccount, such as eks.amazonaws.com/role-arn.
  annotations: {}

# The key of the label that names a workload's team, on the workload, its pods or its namespace.
# Records, alerts and notifications then name that team as the owner. If this is empty, the keys
# team, */team, owner, app.kubernetes.io/owner and squad are tried.
ownerLabel: ""

recorder:
  # How long the record of a pod's termination is kept.
  retention: 30d
  # A pod is reported as stuck if it is still Terminating this long after it should have gone.
  stuckAfter: 1m
  # How long new connections keep coming to a pod after it is told to stop. Empty means the
  # `routing-delay` in `config`, or else 1s.
  routingDelay: ""

# A new replica copies the history from the others, through a port-forward, before it is ready.
handover:
  # If this and persistence are both off, every upgrade loses the history.
  enabled: true
  # The grace period of the controller's pods. A deleted pod waits for up to three quarters of it
  # for another replica to copy its history.
  gracePeriodSeconds: 120
  # On Kubernetes 1.30 or newer, add a ValidatingAdmissionPolicy which lets the controller
  # port-forward only to its own pods.
  admissionPolicy: true

# Give each replica a PersistentVolume, so that the history outlasts the loss of all the pods at once.
# The controller is then a StatefulSet.
persistence:
  enabled: false
  storageClassName: null  # Null means the cluster's default StorageClass.
  size: 2Gi

# Post the controller's Warning Events to a URL, as JSON that a Slack incoming webhook accepts.
webhook:
  # The Secret, in the release's namespace, and its key that holds the URL. Empty posts nothing.
  secretName: ""
  secretKey: url

# Use the node's network. Set this if the API server cannot reach pod IPs, and so cannot call the
# admission webhooks, as on EKS with Calico or Cilium. Each replica then needs a node of its own.
hostNetwork: false
# With hostNetwork, only the admission webhooks' port is open, unless you allow more here.
exposeOnNode:
  # Serve the metrics on the node's address, to all that can reach it.
  metrics: false
  # Let `lameduck history --cluster` read the history. Every process and hostNetwork pod on the node
  # can then read it too, on the loopback address. If this is false, only the other replicas can.
  history: false

# A NetworkPolicy for the controller's pods, for a namespace that denies traffic by default.
networkPolicy:
  enabled: false
  # Who may reach the metrics and the admission webhooks, each as the `from` of a NetworkPolicy.
  # An empty list allows everyone.
  metricsFrom: []
  webhookFrom: []
  # What the controller may call, as the `egress` of a NetworkPolicy. An empty list allows everything.
  egress: []

# True leaves the pods' user and groups for OpenShift to pick, and keeps the history in an emptyDir.
# With null, Helm detects OpenShift, which `helm template` cannot do.
openShift: null

# See docs/metrics.md.
metrics:
  # The port of the metrics, and of the readiness and liveness probes.
  port: 9410
  # At most this many workloads get series of their own. The rest are counted together as `(other)`.
  maxWorkloads: 500
  # A PodMonitor, and a PrometheusRule with the alerts. Both need the Prometheus Operator.
  podMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap with the dashboard, for Grafana's sidecar to load.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Who may run `lameduck history --cluster`, as the `subjects` of a RoleBinding. They can read the
# records of every namespace.
readers: []

# The remaining values apply to the controller's pods.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 256Mi}

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
extraEnv: []
