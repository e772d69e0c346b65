"""Decide which objects a kustomize patch applies to, from their metadata at that step of a build.

This follows `Select` and `GetById`:
https://github.com/kubernetes-sigs/kustomize/blob/master/api/resmap/reswrangler.go
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from lameduck.manifests.drafts import data_at, text_at
from lameduck.manifests.nodes import Key
from lameduck.manifests.parsing import Data
from lameduck.model.errors import LameduckError
from lameduck.model.selectors import parse_selector

_DEFAULT_NAMESPACE = "default"
_SELECTORS = {"labels": "labelSelector", "annotations": "annotationSelector"}


class ObjectMetadata:
    """The fields by which a patch can select one object, as the build so far has left them.

    `definition` is the object as its own file has it.
    """

    def __init__(self, definition: Data) -> None:
        self.kind = text_at(definition, "kind")
        self._api_version = text_at(definition, "apiVersion")
        self.names = [text_at(definition, "metadata", "name")]
        """Each name that the object has had, from the one in its own file to the present one."""
        self.namespaces = [text_at(definition, "metadata", "namespace")]
        """The namespace that it had along with each of `names`, or "" for none."""
        self.is_known = True
        """This is false after a step that may have changed the metadata in an unknown way.

        Every namespace and selector is then taken to match.
        """
        self._maps: dict[str, dict[str, str]] = {key: {} for key in _SELECTORS}
        self.merge(data_at(definition, ["metadata"]))

    def is_selected_by(self, target: Data) -> bool:
        """Return whether the object meets every condition of a patch's `target`.

        Its group, version, kind, name and namespace are regular expressions. The last two may match
        the object's first or present value, but none in between.
        """
        group, _, version = self._api_version.rpartition("/")
        values = {"group": [group], "version": [version], "kind": [self.kind]}
        values["name"] = [self.names[0], self.names[-1]]
        if self.is_known:
            values["namespace"] = [self.namespaces[at] or _DEFAULT_NAMESPACE for at in (0, -1)]
        if not all(_matches(text_at(target, key), each) for key, each in values.items()):
            return False
        return not self.is_known or all(
            _selects(text_at(target, selector), self._maps[key])
            for key, selector in _SELECTORS.items()
        )

    def is_named_by(self, patch: Data) -> bool:
        """Return whether a strategic merge patch that has no `target` is for this object.

        It is if the object has ever had the patch's name and namespace together.
        """
        other = ObjectMetadata(patch)
        if (other.kind, other._api_version) != (self.kind, self._api_version):
            return False
        wanted = other.namespaces[0] or _DEFAULT_NAMESPACE
        return any(
            name == other.names[0]
            and (wanted == (namespace or _DEFAULT_NAMESPACE) or not self.is_known)
            for name, namespace in zip(self.names, self.namespaces, strict=True)
        )

    def rename(self, name: str = "", namespace: str = "") -> None:
        """Give the object a new name or namespace. An empty one leaves that as it is."""
        self.names.append(name or self.names[-1])
        self.namespaces.append(namespace or self.namespaces[-1])

    def merge(self, metadata: Data, *, null_removes: bool = True) -> None:
        """Merge in the `labels` and `annotations` of a mapping, as a strategic merge patch does.

        `null_removes` must be false for a patch with a `target`. kustomize turns the values of such
        a patch into text first, so that a null sets the label to "null".
        """
        for key, own in self._maps.items():
            if not (isinstance(metadata, dict) and key in metadata):
                continue
            given = metadata[key]
            directive = text_at(given, "$patch")
            if (given is None and null_removes) or directive in ("replace", "delete"):
                own.clear()
            for name, value in given.items() if isinstance(given, dict) else ():
                if value is None and null_removes:
                    own.pop(name, None)
                elif name != "$patch" and directive != "delete":
                    own[name] = "null" if value is None else str(value)

    def apply(self, operation: str, pointer: Sequence[Key], value: Data) -> None:
        """Apply one operation of a JSON patch, such as `add`, to the field at `pointer`."""
        if operation == "test" or list(pointer[:1]) != ["metadata"]:
            return
        if operation in ("copy", "move") or len(pointer) == 1:
            self.is_known = False
            return
        field = str(pointer[1])
        if field in ("name", "namespace"):
            self.rename(**{field: text_at(value)})
        elif len(pointer) > 2:
            self.merge({field: {str(pointer[2]): value}})
        else:
            self.merge({field: None})
            self.merge({field: value})


def _matches(pattern: str, values: Iterable[str]) -> bool:
    try:
        return not pattern or any(re.fullmatch(pattern, each) for each in values)
    except re.error:
        return False


def _selects(selector: str, labels: Mapping[str, str]) -> bool:
    try:
        return parse_selector(selector).matches(labels)
    except LameduckError:
        return True  # kustomize has accepted it, so the patch may apply.
