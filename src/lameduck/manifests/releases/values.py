"""Read Helm values, whose numbers and booleans must keep their types, unlike a manifest's."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.manifests.parsing import ParseError, parse
from lameduck.manifests.releases.release import Values
from lameduck.manifests.source import Origin, decode_source, read_bytes
from lameduck.model.errors import LameduckError

_TAG = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 100


class _GoYamlLoader(yaml.CSafeLoader):
    """Reads scalars as Kubernetes and Helm do, for which `22:22` and `2024-01-01` are text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_number = tag in (f"{_TAG}int", f"{_TAG}float")
        is_text = is_number and (":" in value or len(value) > _LONGEST_NUMBER)
        return f"{_TAG}str" if is_text else tag


def _as_text(loader: Any, node: Any) -> Any:
    return loader.construct_scalar(node)


for _name in ("timestamp", "value", "binary", "set", "omap", "pairs"):
    # JSON has none of these types. A scalar stays text, and a collection is refused.
    _GoYamlLoader.add_constructor(f"{_TAG}{_name}", _as_text)


def load_yaml(text: str) -> Any:
    """Return one YAML document as data with numbers and booleans, or raise `LameduckError`."""
    try:
        parse(text)  # This parser has the limits on depth and aliases, and the clearer errors.
        return yaml.load(text, _GoYamlLoader)
    except ParseError as error:
        line = text.count("\n", 0, error.offset) + 1
        raise LameduckError(f"line {line} is not valid YAML: {error}") from None
    except (yaml.YAMLError, ValueError, LookupError):
        raise LameduckError("it has a YAML tag or value that is not plain data") from None


def with_types(manifest: Manifest) -> Field:
    """Return a whole object as a `Field` in which numbers and booleans have their YAML types.

    lameduck's usual parser leaves every scalar as text, so this parses the object again.
    """
    document = manifest.document
    if document.source.objects:
        return manifest.root
    data = load_yaml(document.text)
    for key in manifest.path:
        data = data[key]
    return Field(manifest, None, "", data)


def as_json(data: object) -> str:
    """Return data as JSON, which Helm and kustomize read as YAML."""
    return json.dumps(data, ensure_ascii=False, default=str)


def read_text(file: Path) -> str:
    """Return the text of a values file or a helmfile.

    Raise a `LameduckError` that names the file if it is missing, too large or not UTF-8, and
    `OSError` if it cannot be opened.
    """
    if not file.is_file():
        raise LameduckError(f"there is no file {file.as_posix()}")
    try:
        with file.open("rb") as stream:
            return decode_source(file.name, read_bytes(stream)).text
    except LameduckError as error:
        raise LameduckError(f"{file.as_posix()}: {error.message}") from None


def values_file(file: Path) -> Values:
    """Read a Helm values file, and return its text and path. It raises as `read_text` does."""
    return Values(read_text(file), file)


def inline_values(field: Field) -> Values:
    """Return the Helm values that a field, such as a HelmRelease's `spec.values`, holds.

    The field is a mapping or a string of YAML. Take it from `with_types(manifest)`, since in
    `manifest.root` numbers and booleans are strings. The result's `file`, which a fix would edit,
    is None if the object was rendered or is an item of a `kind: List`.
    """
    is_string = isinstance(field.value, str)
    if not is_string and not isinstance(field.value or {}, dict):
        raise ShapeError(field, "a mapping")
    text = field.text() if is_string else as_json(field.value or {})
    document = field.manifest.document
    if document.source.origin is not Origin.FILE or document.indent:
        return Values(text)
    return Values(text, Path(document.source.name), document.start, field.path, is_string)


def set_flag(name: str, value: str, *, is_string: bool) -> str:
    """Return Helm's `--set` flag for one value, or `--set-string` if `is_string` is true.

    Commas in the value are escaped, unless it is a list in braces.
    """
    is_list = value.startswith("{") and value.endswith("}")
    escaped = value if is_list else re.sub(r"(?<!\\),", r"\\,", value)
    return f"--set{'-string' if is_string else ''}={name}={escaped}"


def file_flag(name: str, text: str) -> str:
    """Return a flag for Helm that sets a value to exactly this text, as `--set-file` would."""
    return f"--set-string={name}=" + escaped_for_set(text.replace("\\", "\\\\"))


def escaped_for_set(value: str) -> str:
    """Return a value with a backslash before each comma and brace, at which `--set` would split it.

    The value's own backslashes are left as they are, so Helm still reads them as escapes.
    """
    return re.sub(r"[,{}]", r"\\\g<0>", value)


def merged(base: Any, override: Any) -> Any:
    """Return `base` with `override` on top. Mappings are merged, and anything else is replaced."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: merged(base.get(key), value) for key, value in override.items()}
