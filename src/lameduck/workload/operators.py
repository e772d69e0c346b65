"""Where the objects of common operators describe the pods that the operator makes for them."""

from msgspec import Struct

from lameduck.manifests.fields import Field, Manifest
from lameduck.model.stop import DEFAULT_GRACE


class OperatorPods(Struct, frozen=True):
    """Where a kind of custom resource describes a set of identical pods that its operator creates.

    Each path is keys joined by dots, such as `template.pod`. All but `sets` are relative to the
    mapping that describes one set of pods, and an empty path means that mapping itself.
    """

    labels: str
    """The labels that the operator adds, as `key=value` words. `{name}` and `{namespace}` are the
    object's, `{set}` is the name of the set, and `{cluster}` is the object's Strimzi cluster."""
    sets: str = "spec"
    """The path, from the top of the object, of one set of pods or of a list of such sets."""
    replicas: str = "replicas"
    """The key that holds the number of pods in a set."""
    default_replicas: int | None = 1
    """The number of pods if the object gives none, or None if it then makes none or is unknown."""
    template: str = ""
    """The path of the mapping that has the pods' `metadata`, and their `spec` unless `is_flat`."""
    is_flat: bool = False
    """Whether the fields of a pod spec, such as `containers`, are right in `template`."""
    own_labels: str | None = None
    """The path of the labels that the user adds, or None if they are in `template`'s metadata."""
    grace: str | None = None
    """The path of the grace period, or None if it is the pod spec's own field."""
    default_grace: float = DEFAULT_GRACE


def _common(name: str, manager: str) -> str:
    values = {"name": name, "instance": "{name}", "managed-by": manager}
    return " ".join(f"app.kubernetes.io/{key}={value}" for key, value in values.items())


def _prometheus(name: str, label: str, grace: int) -> OperatorPods:
    labels = f"{_common(name, 'prometheus-operator')} {label}={{name}}"
    return OperatorPods(labels, is_flat=True, own_labels="podMetadata.labels", default_grace=grace)


def _victoria_metrics(name: str, grace: float = DEFAULT_GRACE) -> OperatorPods:
    labels = f"app.kubernetes.io/name={name} app.kubernetes.io/instance={{name}}"
    labels += " app.kubernetes.io/component=monitoring managed-by=vm-operator"
    return OperatorPods(
        labels,
        replicas="replicaCount",
        is_flat=True,
        own_labels="podMetadata.labels",
        default_grace=grace,
    )


def _strimzi(kind: str, part: str, sets: str = "spec", more: str = "") -> OperatorPods:
    labels = f"strimzi.io/kind={kind} strimzi.io/cluster={{cluster}} {more}"
    labels += f" strimzi.io/name={{cluster}}-{part} app.kubernetes.io/instance={{cluster}}"
    return OperatorPods(labels, sets, default_replicas=None, template="template.pod", is_flat=True)


def _elastic(product: str, name: str) -> OperatorPods:
    labels = f"{product}.k8s.elastic.co/name={{name}} common.k8s.elastic.co/type={name}"
    return OperatorPods(labels, replicas="count", default_replicas=None, template="podTemplate")


_OPERATORS = {
    # https://github.com/prometheus-operator/prometheus-operator/tree/main/pkg
    "monitoring.coreos.com/Prometheus": [_prometheus("prometheus", "prometheus", 600)],
    "monitoring.coreos.com/PrometheusAgent": [
        _prometheus("prometheus-agent", "operator.prometheus.io/name", 600)
    ],
    "monitoring.coreos.com/Alertmanager": [_prometheus("alertmanager", "alertmanager", 120)],
    "monitoring.coreos.com/ThanosRuler": [_prometheus("thanos-ruler", "thanos-ruler", 120)],
    # https://github.com/VictoriaMetrics/operator/tree/master/api/operator/v1beta1
    **{
        f"operator.victoriametrics.com/{kind}": [_victoria_metrics(kind.lower())]
        for kind in ("VMAgent", "VMAlert", "VMAuth", "VMSingle")
    },
    # The same repository: internal/controller/operator/factory/build/defaults.go
    "operator.victoriametrics.com/VMAlertmanager": [_victoria_metrics("vmalertmanager", 120)],
    # https://github.com/cloudnative-pg/cloudnative-pg/blob/main/docs/src/labels_annotations.md
    # and, for `stopDelay`, instance_manager.md beside it
    "postgresql.cnpg.io/Cluster": [
        OperatorPods(
            "cnpg.io/cluster={name} cnpg.io/podRole=instance",
            replicas="instances",
            own_labels="inheritedMetadata.labels",
            grace="stopDelay",
            default_grace=1800,
        )
    ],
    "postgresql.cnpg.io/Pooler": [
        OperatorPods("cnpg.io/poolerName={name}", replicas="instances", template="template")
    ],
    # https://github.com/zalando/postgres-operator/blob/master/pkg/util/config/config.go
    "acid.zalan.do/postgresql": [
        OperatorPods(
            "application=spilo cluster-name={name}", replicas="numberOfInstances", default_grace=300
        )
    ],
    # https://github.com/strimzi/strimzi-kafka-operator/tree/main/operator-common
    # (Labels.java), and PodTemplate.java in its `api`
    "kafka.strimzi.io/Kafka": [
        _strimzi("Kafka", "kafka", "spec.kafka"),
        _strimzi("Kafka", "zookeeper", "spec.zookeeper"),
    ],
    "kafka.strimzi.io/KafkaNodePool": [
        _strimzi("Kafka", "kafka", more="strimzi.io/pool-name={name}")
    ],
    "kafka.strimzi.io/KafkaConnect": [_strimzi("KafkaConnect", "connect")],
    "kafka.strimzi.io/KafkaMirrorMaker2": [_strimzi("KafkaMirrorMaker2", "mirrormaker2")],
    "kafka.strimzi.io/KafkaBridge": [_strimzi("KafkaBridge", "bridge")],
    # https://github.com/elastic/cloud-on-k8s/tree/main/pkg/controller
    "elasticsearch.k8s.elastic.co/Elasticsearch": [
        OperatorPods(
            "elasticsearch.k8s.elastic.co/cluster-name={name} "
            "elasticsearch.k8s.elastic.co/statefulset-name={name}-es-{set} "
            "common.k8s.elastic.co/type=elasticsearch",
            sets="spec.nodeSets",
            replicas="count",
            default_replicas=None,
            template="podTemplate",
            default_grace=180,
        )
    ],
    "kibana.k8s.elastic.co/Kibana": [_elastic("kibana", "kibana")],
    "logstash.k8s.elastic.co/Logstash": [_elastic("logstash", "logstash")],
    "apm.k8s.elastic.co/ApmServer": [_elastic("apm", "apm-server")],
    # https://github.com/rabbitmq/cluster-operator/blob/main/internal/metadata/label.go
    "rabbitmq.com/RabbitmqCluster": [
        OperatorPods(
            "app.kubernetes.io/name={name} app.kubernetes.io/component=rabbitmq "
            "app.kubernetes.io/part-of=rabbitmq",
            template="override.statefulSet.spec.template",
            grace="terminationGracePeriodSeconds",
            default_grace=604_800,
        )
    ],
    # https://github.com/open-telemetry/opentelemetry-operator/tree/main/internal/manifests
    "opentelemetry.io/OpenTelemetryCollector": [
        OperatorPods(
            "app.kubernetes.io/name={name}-collector app.kubernetes.io/instance={namespace}.{name} "
            "app.kubernetes.io/component=opentelemetry-collector "
            "app.kubernetes.io/managed-by=opentelemetry-operator "
            "app.kubernetes.io/part-of=opentelemetry",
            is_flat=True,
        )
    ],
    # https://github.com/keycloak/keycloak/tree/main/operator
    # (Constants.java and KeycloakDeploymentDependentResource.java)
    "k8s.keycloak.org/Keycloak": [
        OperatorPods(
            "app=keycloak app.kubernetes.io/instance={name} "
            "app.kubernetes.io/managed-by=keycloak-operator",
            replicas="instances",
            template="unsupported.podTemplate",
        )
    ],
}


class OperatorPodSet(Struct, frozen=True):
    """A group of identical pods that an operator creates for a custom resource.

    An example is the brokers of a Strimzi `Kafka`. `at` is the part of the resource that describes
    the group, such as `spec.kafka`, and `kind` says which of its keys hold the replica count,
    labels and grace period.
    """

    kind: OperatorPods
    at: Field

    @property
    def template(self) -> Field:
        """The part of the custom resource in which the user customises pods, such as `podTemplate`.

        If the user wrote none, the result is a `Field` that is missing, and so is false.
        """
        return _below(self.at, self.kind.template)

    @property
    def spec(self) -> Field:
        """The part of the custom resource in which the user sets fields of the pods' spec.

        If the user wrote none, the result is a `Field` that is missing, and so is false.
        """
        return self.template if self.kind.is_flat else self.template["spec"]

    @property
    def grace(self) -> Field | None:
        """The custom resource's own field for its pods' grace period, which may be a missing field.

        It is None if this kind of resource has no such field, or if the user set
        `terminationGracePeriodSeconds` in the resource's pod spec instead.
        """
        field = None if self.kind.grace is None else _below(self.at, self.kind.grace)
        return None if self.spec["terminationGracePeriodSeconds"] else field

    @property
    def container(self) -> Field | None:
        """The main container's `image`, `lifecycle` and `env`, as a field shaped like a container.

        This is for custom resources that have no entry for that container, and instead take those
        keys directly beside pod spec fields such as `nodeSelector`. It is None for other kinds of
        resource, and if the resource sets no `lifecycle`.
        """
        if not (self.kind.is_flat and self.spec["lifecycle"]):
            return None
        # The other fields of such an object, such as `args`, are not shaped like a container's.
        value = {key: self.spec[key].value for key in ("image", "lifecycle", "env")}
        return Field(self.at.manifest, self.spec.parent, self.spec.key, value)

    def labels(self) -> dict[str, str]:
        """Return the labels that all the pods are known to have. They may have more."""
        manifest, path = self.at.manifest, self.kind.own_labels
        name = manifest.ref.name
        own = self.template["metadata"]["labels"] if path is None else _below(self.at, path)
        names = {
            "name": name,
            "namespace": manifest.namespace,
            "set": self.at["name"].text(),
            "cluster": manifest.root["metadata"]["labels"]["strimzi.io/cluster"].text() or name,
        }
        pairs = (word.split("=") for word in self.kind.labels.split())
        return own.mapping() | {key: value.format_map(names) for key, value in pairs}

    def replicas(self) -> int | None:
        """Return the number of pods, which is the replicas times any shards.

        Return None if a placeholder, an autoscaler or the number of nodes decides it.
        """
        given, shards = self.at[self.kind.replicas], self.at["shards"] or self.at["shardCount"]
        count = given.integer() if given else self.kind.default_replicas
        factor = shards.integer() if shards else 1
        is_per_node = self.at["mode"].text().lower() == "daemonset" or self.at["daemonSetMode"]
        if (
            count is None
            or factor is None
            or is_per_node
            or self.at["autoscaler"]
            or self.at["hpa"]
        ):
            return None
        return count * factor


def pod_sets_of(manifest: Manifest) -> list[OperatorPodSet] | None:
    """Return the groups of identical pods that an operator creates for this custom resource.

    Return None if lameduck does not know the resource's kind. A group is left out if it has `mode:
    sidecar`, as an OpenTelemetry collector can, or if it has neither a replica count nor a default
    one.
    """
    kinds = _OPERATORS.get(f"{manifest.group}/{manifest.kind}")
    if kinds is None:
        return None
    found = []
    for kind in kinds:
        sets = _below(manifest.root, kind.sets)
        found += [
            OperatorPodSet(kind, e) for e in (sets if isinstance(sets.value, list) else [sets])
        ]
    return [
        each
        for each in found
        if (each.at[each.kind.replicas] or each.kind.default_replicas)
        and each.at["mode"].text() != "sidecar"
    ]


def _below(field: Field, path: str) -> Field:
    for key in filter(None, path.split(".")):
        field = field[key]
    return field
