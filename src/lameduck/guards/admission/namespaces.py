"""Follow the namespaces that have opted in to a guard with a label."""

from collections.abc import Collection

from lameduck.guards.context import GuardContext
from lameduck.kube import resources
from lameduck.kube.objects import Object
from lameduck.kube.resources import Query
from lameduck.model.busy import NEVER_GUARDED


class OptedInNamespaces:
    """A cache of the namespaces that opt in to a guard by setting `label` to one of `values`.

    It is kept current inside `async with self.informer`. It never includes `kube-system` or the
    controller's own namespace. If the controller is limited to one namespace, it includes no other.
    """

    def __init__(self, guard: GuardContext, label: str, values: Collection[str]) -> None:
        self._guard = guard
        query = Query(resources.NAMESPACES, labels=f"{label} in ({','.join(values)})")
        self.informer = guard.informers.informer_for(query, Object)

    def may_guard(self, namespace: str) -> bool:
        """Return whether the guard is allowed to act in a namespace, without checking its label.

        It is not allowed in `kube-system`, in the controller's own namespace, or outside the one
        namespace to which the controller may be limited. Use this for an admission request, since
        the API server has already matched the opt-in label and this cache may be behind.
        """
        never = (NEVER_GUARDED, self._guard.replica.namespace)
        return self._guard.namespace in (None, namespace) and namespace not in never

    @property
    def names(self) -> list[str]:
        """The sorted names of the namespaces that have opted in and are not being deleted."""
        found = (each.metadata for each in self.informer.objects.values())
        return sorted(e.name for e in found if self.may_guard(e.name) and not e.deletion_timestamp)
