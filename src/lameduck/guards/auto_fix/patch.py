"""Turn a pod's planned fixes into the JSON patch with which a mutating webhook answers."""

from lameduck.check.auto_fix.new_pod import Json
from lameduck.manifests.differences import patch_operations
from lameduck.model.annotations import AUTO_FIXED
from lameduck.model.pod_fixes import PodFixes, without_shared_sleeps

# https://github.com/kubernetes/apimachinery/blob/v0.31.0/pkg/api/validation/objectmeta.go
_MOST_ANNOTATION_BYTES = 256 << 10


def patch_for(pod: Json, fixes: PodFixes) -> list[Json] | None:
    """Return the JSON Patch that applies `fixes` to a pod and lists them in `lameduck/auto-fixed`.

    The patch undoes any other fixes which that annotation lists, and is empty if nothing needs to
    change. Return None if the pod's annotations would exceed Kubernetes' size limit.
    """
    meta = pod.get("metadata") or {}
    notes = {
        key: text for key, text in (meta.get("annotations") or {}).items() if key != AUTO_FIXED
    }
    if not fixes and AUTO_FIXED not in (meta.get("annotations") or {}):
        return []
    if fixes:
        notes[AUTO_FIXED] = fixes.annotation
    if sum(len(each.encode()) for pair in notes.items() for each in pair) > _MOST_ANNOTATION_BYTES:
        return None
    fixed = fixes.applied_to(PodFixes.on(pod).removed_from(without_shared_sleeps(pod)))
    return list(patch_operations(pod, fixed | {"metadata": meta | {"annotations": notes}}, ""))
