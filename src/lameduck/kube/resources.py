"""The API resources that lameduck uses, and the paths and queries that address them."""

from urllib.parse import quote

from msgspec import Struct


class Resource(Struct, frozen=True):
    """One kind of object in the Kubernetes API, such as `apps/v1` Deployments."""

    api_version: str
    kind: str
    plural: str
    is_namespaced: bool = True

    def path(self, namespace: str | None = None, name: str = "", part: str = "") -> str:
        """Return the URL path of the collection, of a named object, or of its subresource `part`.

        With no namespace, the collection spans all namespaces.
        """
        root = "apis" if "/" in self.api_version else "api"
        scope = ("namespaces", namespace) if namespace and self.is_namespaced else ()
        steps = (quote(step, safe="") for step in (*scope, self.plural, name, part) if step)
        return "/".join(("", root, self.api_version, *steps))


PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("v1", "Event", "events")
SERVICES = Resource("v1", "Service", "services")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
NODES = Resource("v1", "Node", "nodes", is_namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", is_namespaced=False)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
JOBS = Resource("batch/v1", "Job", "jobs")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
ROLLOUTS = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")
_BUILT_IN = (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, PODS, REPLICA_SETS, JOBS, CRON_JOBS)
WORKLOADS = {each.kind: each for each in (*_BUILT_IN, ROLLOUTS)}
NEW_EVENTS = Resource("events.k8s.io/v1", "Event", "events")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
PDBS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", is_namespaced=False)
ATTACHMENTS = Resource(
    "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", is_namespaced=False
)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
SECRETS = Resource("v1", "Secret", "secrets")
VALIDATING_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    is_namespaced=False,
)
MUTATING_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    is_namespaced=False,
)
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SCALED_OBJECTS = Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
INGRESSES = Resource("networking.k8s.io/v1", "Ingress", "ingresses")
HTTP_ROUTES = Resource("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")
GRPC_ROUTES = Resource("gateway.networking.k8s.io/v1", "GRPCRoute", "grpcroutes")
OPENSHIFT_ROUTES = Resource("route.openshift.io/v1", "Route", "routes")
INGRESS_ROUTES = Resource("traefik.io/v1alpha1", "IngressRoute", "ingressroutes")
VIRTUAL_SERVICES = Resource("networking.istio.io/v1beta1", "VirtualService", "virtualservices")
TARGET_GROUP_BINDINGS = Resource(
    "elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "targetgroupbindings"
)
ROUTES = (
    INGRESSES,
    HTTP_ROUTES,
    GRPC_ROUTES,
    OPENSHIFT_ROUTES,
    INGRESS_ROUTES,
    Resource("projectcontour.io/v1", "HTTPProxy", "httpproxies"),
    VIRTUAL_SERVICES,
    TARGET_GROUP_BINDINGS,
)
"""The resources whose objects send traffic to a Service."""
POD_MONITORS = Resource("monitoring.coreos.com/v1", "PodMonitor", "podmonitors")
MONITORS = (Resource("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors"), POD_MONITORS)
"""The resources whose objects have Prometheus scrape a Service or a pod."""


class Query(Struct, frozen=True):
    """A list or watch request: a resource, a namespace, and label and field selectors.

    A `namespace` of None means all namespaces. The selectors are text, such as `app=web` for
    `labels` and `spec.nodeName=n1` for `fields`.
    """

    resource: Resource
    namespace: str | None = None
    labels: str = ""
    fields: str = ""

    @property
    def path(self) -> str:
        """The URL path of the collection that is listed or watched."""
        return self.resource.path(self.namespace)

    @property
    def parameters(self) -> dict[str, str]:
        """The label and field selectors, as URL parameters."""
        given = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: value for name, value in given.items() if value}
