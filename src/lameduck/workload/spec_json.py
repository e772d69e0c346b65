"""Read a pod spec that is plain JSON from the API server, and has not been made a `Workload`."""

import posixpath
import re
from typing import Any

Json = dict[str, Any]

_CONFIG_VOLUMES = frozenset(("configMap", "secret", "projected"))


def containers_of(spec: Json) -> list[Json]:
    """Return a pod spec's app containers, followed by its init containers and native sidecars."""
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def hook_may_use_config(spec: Json, container: Json) -> bool:
    """Return whether a container's preStop hook may use the contents of a ConfigMap or a Secret.

    It may if it expands a variable and the container takes variables from one, or if it or the
    working directory names the folder or file at which one is mounted. `spec` is the pod's spec,
    and `container` must have a preStop hook.
    """
    hook = str(container["lifecycle"]["preStop"])
    if "$" in hook and re.search("configMap(Key)?Ref|secret(Key)?Ref", str(container)):
        return True
    volumes = spec.get("volumes") or ()
    names = {each.get("name") for each in volumes if not _CONFIG_VOLUMES.isdisjoint(each)}
    mounts = (each for each in container.get("volumeMounts") or () if each.get("name") in names)
    # The hook may name a file by a relative path, or leave it to be found on the PATH.
    words = re.findall(r"[\w.-]+", f"{hook} {container.get('workingDir')}")
    return any(posixpath.basename(e.get("mountPath", "").rstrip("/")) in words for e in mounts)
