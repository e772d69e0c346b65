"""Work out which proxy Istio or Linkerd will inject into a pod, and how that proxy stops."""

from msgspec import Struct

from lameduck.manifests.fields import Field
from lameduck.model.durations import duration_or_none
from lameduck.model.knowledge import server_named
from lameduck.model.knowledge.schema import Server
from lameduck.model.platforms import ISTIO_NATIVE_SINCE, NATIVE_SIDECARS_SINCE
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.inventory import Inventory
from lameduck.workload.settings import keys_in
from lameduck.workload.template import PodTemplate

ISTIO_CONFIG = "proxy.istio.io/config"
_ISTIO_INJECT = "sidecar.istio.io/inject"
_ISTIO_NATIVE = "sidecar.istio.io/nativeSidecar"
_ISTIO_DRAIN = "terminationDrainDuration"
_ISTIO_SKIPS = ("kube-system", "kube-public", "kube-node-lease", "local-path-storage")
_LINKERD_WAIT = "config.alpha.linkerd.io/proxy-wait-before-exit-seconds"
_LINKERD_NATIVE = tuple(
    f"config{stage}.linkerd.io/proxy-enable-native-sidecar" for stage in ("", ".beta", ".alpha")
)


class InjectedProxy(Struct, frozen=True):
    """A sidecar that a service mesh will add to a pod, and that no manifest shows."""

    name: str
    at: Field
    """The field at which to report a fault of the proxy: the annotation that sets how long it
    lasts, or else the field that enables injection."""
    lasts: float
    """The proxy serves for this many seconds after the stop request."""
    setting: str
    """The name of the setting that gives `lasts`, such as Istio's `terminationDrainDuration`."""
    where_to_set: str
    """A phrase for advice that says where `setting` is written."""
    is_set: bool
    """Whether an annotation gives `setting`, so that `lasts` is not a default."""
    awaits_the_app: bool
    """If true, the proxy is a native sidecar, or stays until the app's connections have closed."""
    native_annotation: str
    """The name of the annotation that makes the proxy a native sidecar."""
    drain: float | None = None
    """The seconds of Linkerd's `shutdown-grace-period`, or None if that is not set."""
    native_since: str = ""
    """The version, such as `Linkerd 2.20`, from which the proxy is a native sidecar by default. It
    is empty if the pod's annotations or the cluster's version settle whether it is one."""
    is_native: bool = False

    @property
    def assumption(self) -> str:
        """A caveat for findings about this proxy: they hold only if it is not a native sidecar."""
        if self.native_since:
            return f"This holds only before {self.native_since}, whose proxy is a native sidecar."
        return "Assumed: the mesh's own configuration does not make the proxy a native sidecar."


def mesh_proxy_named(container_name: str) -> Server | None:
    """Return lameduck's entry for the mesh proxy with this container name, such as `istio-proxy`.

    Return None if no known service mesh injects a container of this name.
    """
    server = server_named(container_name)
    return server if server and server.injected else None


def injected_proxy_of(
    template: PodTemplate, inventory: Inventory, cluster: ClusterFacts
) -> InjectedProxy | None:
    """Return the proxy that the pod's or its namespace's metadata asks a mesh to inject.

    Return None if none is asked for, if the template has the proxy already, or if the pod uses
    `hostNetwork`.
    """
    pod = template.at["metadata"]
    spaces = inventory.named("Namespace", template.manifest.namespace, template.manifest)
    outer = [space.root["metadata"] for space in spaces]
    if not (spaces or pod["annotations"] or any("istio" in key for key in template.labels)):
        return None
    declared = (container["name"].text() for container, _ in template.container_fields())
    if any(map(mesh_proxy_named, declared)) or template.spec["hostNetwork"].flag():
        return None
    may_be_istio = template.manifest.namespace not in _ISTIO_SKIPS
    return (_istio(pod, outer, cluster) if may_be_istio else None) or _linkerd(pod, outer, cluster)


def _istio(pod: Field, spaces: list[Field], cluster: ClusterFacts) -> InjectedProxy | None:
    asked = pod["labels"][_ISTIO_INJECT] or pod["annotations"][_ISTIO_INJECT]
    modes = [space["labels"]["istio-injection"].text() for space in spaces]
    revision = any(each["labels"]["istio.io/rev"] for each in (pod, *spaces))
    # The injector's selectors see only labels. The annotation is a hint where those are unseen.
    is_selected = "enabled" in modes or revision or pod["labels"][_ISTIO_INJECT].flag()
    is_declined = "disabled" in modes or (asked and not asked.flag())
    if is_declined or not (is_selected or (asked and not spaces)):
        return None
    server = server_named("istio-proxy")
    assert server is not None
    config = pod["annotations"][ISTIO_CONFIG]
    settings = keys_in(config, "yaml")
    timing = settings[_ISTIO_DRAIN].duration() if _ISTIO_DRAIN in settings else None
    exits_idle = settings.get("proxyMetadata.EXIT_ON_ZERO_ACTIVE_CONNECTIONS")
    native = pod["annotations"][_ISTIO_NATIVE]
    by_default = cluster.version is not None and cluster.version >= ISTIO_NATIVE_SINCE
    is_native = native.flag() if native else by_default
    return InjectedProxy(
        server.name,
        config if timing else asked or pod,
        timing.seconds if timing else server.default_delay,
        _ISTIO_DRAIN,
        where_to_set=f"{_ISTIO_DRAIN} in the annotation {ISTIO_CONFIG}",
        is_set=timing is not None,
        awaits_the_app=is_native or (exits_idle is not None and exits_idle.value == "true"),
        native_annotation=_ISTIO_NATIVE,
        native_since="" if native or cluster.version else "Istio 1.27 on Kubernetes 1.33",
        is_native=is_native,
    )


def _linkerd(pod: Field, spaces: list[Field], cluster: ClusterFacts) -> InjectedProxy | None:
    def annotation(*names: str) -> Field:
        fields = [each["annotations"][name] for each in (pod, *spaces) for name in names]
        return next(filter(None, fields), fields[0])

    asked, wait = annotation("linkerd.io/inject"), annotation(_LINKERD_WAIT)
    if asked.text() not in ("enabled", "ingress"):
        return None
    native = annotation(*_LINKERD_NATIVE)
    return InjectedProxy(
        "linkerd-proxy",
        wait or asked,
        duration_or_none(wait.text()) or 0.0,
        _LINKERD_WAIT,
        where_to_set=_LINKERD_WAIT,
        is_set=bool(wait),
        awaits_the_app=native.flag(),
        is_native=native.flag(),
        # Every version knows the alpha name, and only the latest know the others.
        native_annotation=str(native.key) if native else _LINKERD_NATIVE[-1],
        # linkerd/linkerd2, pull request 15267, made the native sidecar the default.
        native_since="" if native or not cluster.has(NATIVE_SIDECARS_SINCE) else "Linkerd 2.20",
        drain=duration_or_none(annotation("config.linkerd.io/shutdown-grace-period").text()),
    )
