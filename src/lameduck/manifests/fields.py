"""Read the fields of a Kubernetes object by type, and remember where each field is."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from lameduck.manifests.documents import Document
from lameduck.manifests.nodes import Key
from lameduck.manifests.parsing import Data
from lameduck.manifests.source import Origin, Source
from lameduck.model.findings import ObjectRef
from lameduck.model.selectors import Requirement, Selector

_TRUE = frozenset(("true", "yes", "on", "y"))
# These are the kinds with no namespace that any rule reads.
_CLUSTER_SCOPED = frozenset(
    ("Namespace", "Node", "NodePool", "StorageClass", "IngressClass", "GatewayClass")
)
_FOR_SED = r"__\w+__|<[\w -]+>|%+\w+%+|@+\w+@+"
_OCTAL = re.compile(r"[-+]?0[0-7]+")


class Manifest(Struct, frozen=True, eq=False):
    """A manifest is one Kubernetes object, with the document that it was read from."""

    document: Document
    path: tuple[Key, ...]
    """The keys that lead to the object in its document, such as `("items", 2)` in a List.

    It is empty if the object is the whole document.
    """
    data: dict[str, Data]
    ref: ObjectRef
    group: str
    """The API group, such as `apps`, which is empty for the core group."""
    written: Data = None
    """The object with its `${NAME}` parameters left in, where `data` has their defaults.

    The parameters are an OpenShift Template's, or Flux variables that an unread Secret or ConfigMap
    may set. This is None if no default of such a parameter was used.
    """

    def __repr__(self) -> str:
        return f"Manifest({self})"

    @property
    def root(self) -> "Field":
        """The root is the whole object as a field, from which its other fields are read."""
        return Field(self, None, "", self.data)

    @property
    def kind(self) -> str:
        """This is the object's kind, such as `Deployment`."""
        return self.ref.kind

    @property
    def namespace(self) -> str:
        """The object's own namespace, or else that of its release or build, or else `default`."""
        return self.ref.namespace or "default"

    def __str__(self) -> str:
        return f"{self.kind}/{self.ref.name}"


class ShapeError(Exception):
    """A field has a type that the API server would refuse.

    `expected` is a phrase such as `a mapping`, which gives the message `spec must be a mapping`.
    """

    def __init__(self, field: "Field", expected: str) -> None:
        super().__init__(f"{field.dotted} must be {expected}")
        self.field = field


class Field(Struct, eq=False, gc=False):
    """A field is one value in a manifest. A missing field can be read too, and is false.

    Index a field to go into a mapping, and iterate over it to go into a list. Any field that is
    present and not null is true, even an empty one. Reading a field as a type that it does not have
    raises `ShapeError`. `key` is its key or index in `parent`, which is None for the whole object.
    """

    manifest: Manifest
    parent: "Field | None"
    key: Key
    value: Data

    def __repr__(self) -> str:
        return f"Field({self.dotted})"

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        value = self.value
        if type(value) is dict:
            return Field(self.manifest, self, key, value.get(key))
        if value:
            raise ShapeError(self, "a mapping")
        return Field(self.manifest, self, key, None)

    def __iter__(self) -> Iterator["Field"]:
        if type(self.value) is list:
            for index, item in enumerate(self.value):
                yield Field(self.manifest, self, index, item)
        elif self.value:
            raise ShapeError(self, "a list")

    def names(self) -> list[str]:
        """Return the keys of this mapping whose values are not null."""
        if type(self.value) is dict:
            return [key for key, value in self.value.items() if value is not None]
        if self.value:
            raise ShapeError(self, "a mapping")
        return []

    def descendants(self) -> Iterator["Field"]:
        """Yield every field below this one, each before its own children."""
        if isinstance(self.value, dict | list):
            children = self if isinstance(self.value, list) else map(self.__getitem__, self.value)
            for child in children:
                yield child
                yield from child.descendants()

    def item_of(self, list_name: str) -> "Field | None":
        """Return the item that contains this field in the nearest enclosing list of this name.

        For example, `item_of("volumes")` gives the volume that the field is part of, or None if it
        is in no volume.
        """
        if self.parent is None:
            return None
        is_item = isinstance(self.key, int) and self.parent.key == list_name
        return self if is_item else self.parent.item_of(list_name)

    @property
    def path(self) -> tuple[Key, ...]:
        """The path is the keys and indexes that lead from the top of the document to the field."""
        return self.manifest.path if self.parent is None else (*self.parent.path, self.key)

    @property
    def dotted(self) -> str:
        """This is the field's path within its object as text, such as `spec.containers[0].name`."""
        keys = self.path[len(self.manifest.path) :]
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]

    def text(self) -> str:
        """Return a scalar field as text, which is empty if the field is missing."""
        value = self.value
        if type(value) is str:
            return value
        if value is None:
            return ""
        if isinstance(value, dict | list):
            raise ShapeError(self, "text")
        return str(value).lower()

    def texts(self) -> tuple[str, ...]:
        """Return a list of scalars, such as a container's `args`, as texts."""
        return tuple(map(Field.text, self))

    def mapping(self) -> dict[str, str]:
        """Return a mapping of scalars, such as an object's labels, as texts."""
        return {key: self[key].text() for key in self.names()}

    def selector(self) -> Selector:
        """Return a label selector's `matchLabels` and `matchExpressions`.

        A selector that is missing or empty matches everything.
        """
        labels = Selector.of(self["matchLabels"].mapping()).requirements
        expressions = (
            Requirement(each["key"].text(), each["operator"].text(), each["values"].texts())
            for each in self["matchExpressions"]
        )
        return Selector((*labels, *expressions))

    def flag(self) -> bool:
        """Return whether the field is true, in any of the spellings of YAML 1.1."""
        return self.value is not None and self.text().lower() in _TRUE

    @property
    def is_placeholder(self) -> bool:
        """Whether the value seems to be left for another tool to fill in, as `${REPLICAS}` is.

        Any text that contains `$`, `{{` or `<%` counts, even a shell script. So does a whole value
        that is marked for sed, such as `__NAME__` or `<name>`.
        """
        value = self.value
        if not isinstance(value, str):
            return False
        is_for_sed = value.startswith(("__", "<", "%", "@")) and re.fullmatch(_FOR_SED, value)
        return "$" in value or "{{" in value or "<%" in value or bool(is_for_sed)

    def integer(self) -> int | None:
        """Return the field as a whole number, or None if it is missing or a placeholder."""
        if self.value is None or self.is_placeholder:
            return None
        number = _number(self.text())
        if not (abs(number) < 2**63 and number % 1 == 0):
            raise ShapeError(self, "a whole number")
        return int(number)


@lru_cache(maxsize=256)
def _number(text: str) -> float:
    """Return the number that Kubernetes reads in this text, or NaN if the text is not a number.

    Kubernetes reads YAML 1.1, in which 010 is 8, and it takes 1e3 for 1000:
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/vendor/sigs.k8s.io/yaml/yaml.go
    """
    text = text.strip().replace("_", "")
    try:
        return int(text, 8 if _OCTAL.fullmatch(text) else 0)
    except ValueError:
        is_decimal = re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text)
        return float(text) if is_decimal else math.nan


def field_over(data: Data) -> Field:
    """Wrap any plain data, such as one container or a chart's values, in a `Field` with no file."""
    document = Document(Source("", "", Origin.CLUSTER, objects=(data,)), 0, 0, data)
    return Field(Manifest(document, (), {}, ObjectRef("", "", ""), ""), None, "", data)


def manifests_in(document: Document) -> Iterator[Manifest]:
    """Yield the Kubernetes object that a document holds, or each object if it holds a List.

    Anything that lacks a `kind` or an `apiVersion` is skipped.
    """
    return manifests_at(document, (), document.data, {})


def manifests_at(
    document: Document, path: tuple[Key, ...], data: Data, implied: dict[str, str]
) -> Iterator[Manifest]:
    """Yield the Kubernetes objects in `data`, which may be one object, a list or a `kind: List`.

    `path` is the keys that lead to `data` in the document. `implied` is empty, or gives the `kind`
    and `apiVersion` for objects that lack their own, as the items of a DeploymentList do.
    """
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from manifests_at(document, (*path, index), item, implied)
    if not isinstance(data, dict):
        return
    kind = data.get("kind", implied.get("kind"))
    version = data.get("apiVersion", implied.get("apiVersion"))
    if not isinstance(kind, str) or not isinstance(version, str):
        return
    if kind.endswith("List") and "items" in data:
        # The API server leaves kind and version out of the items of a DeploymentList.
        implied = {"kind": kind.removesuffix("List"), "apiVersion": version}
        yield from manifests_at(document, (*path, "items"), data["items"], implied)
    elif kind:
        metadata = data.get("metadata")
        found = metadata if isinstance(metadata, dict) else {}
        default_namespace = "" if kind in _CLUSTER_SCOPED else document.source.namespace
        namespace = found.get("namespace") or default_namespace
        names = (namespace, found.get("name") or found.get("generateName"))
        ref = ObjectRef(kind, *[name if isinstance(name, str) else "" for name in names])
        if own_document := document.item_document(data):
            document, path = own_document, ()
        yield Manifest(document, path, data, ref, version.rpartition("/")[0])
