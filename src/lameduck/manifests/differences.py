"""Show an edit as a unified diff of its file, or as a patch to its object."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any

import yaml
from msgspec import Struct

from lameduck.manifests.documents import Document, documents_in
from lameduck.manifests.edits import Value
from lameduck.manifests.excerpts import masked, private_spans
from lameduck.manifests.fields import Manifest
from lameduck.manifests.loading import Manifests
from lameduck.manifests.nodes import Key
from lameduck.manifests.parsing import Data
from lameduck.manifests.source import BOM, Source
from lameduck.model.redaction import is_secret_name, redact_code, redact_words

_MERGED_BY_NAME = ("containers", "initContainers")
_PRIVATE_LINE = (
    r"(?i)(?:ENV|ARG|export)\s"
    r"""|["']?[\w.-]*(?:env|secret|passw|token|credential)[\w.-]*["']?[:=]"""
)
_GIVES_A_DEFAULT = re.compile(r"\$\{\w+:?[-=][^}]")
_NO_FINAL_NEWLINE = "\n\\ No newline at end of file\n"


class SourceChange(Struct, frozen=True):
    """One input, such as a file, and each of its manifests, both before and after editing."""

    old: Source
    new: Source
    manifests: list[tuple[Manifest, Manifest]]
    """Each pair is one object before and after, whether or not it changed.

    The list is empty for a file that is not itself checked, such as Helm values or a Dockerfile.
    """
    is_yaml: bool = True
    """Whether the input is YAML or JSON, and not plain text such as a Dockerfile."""

    def diff(self) -> str:
        """Return the change as a unified diff for a person to read, with one line of context.

        Private values, such as those of environment variables, are masked in a changed line, and a
        context line that holds one is left out. So the diff may not apply with `patch`.
        """
        pairs = dict.fromkeys((old.document, new.document) for old, new in self.manifests)
        if not pairs:
            before, after = self._documents(self.old), self._documents(self.new)
            pairs = dict.fromkeys(zip(before, after, strict=True))
        hunks = [
            hunk
            for old, new in pairs
            if old.data != new.data
            for hunk in _hunks(_DiffLines(old, self), _DiffLines(new, self))
        ]
        return "".join([f"--- {self.old.name}\n+++ {self.new.name}\n", *hunks])

    def _documents(self, source: Source) -> list[Document]:
        if not self.is_yaml:
            return [Document(source, 0, len(source.text), source.text)]
        return [each for each in documents_in(source) if isinstance(each, Document)]


class _DiffLines:
    """These are the lines of one version of a document, as one side of a diff."""

    def __init__(self, document: Document, change: SourceChange) -> None:
        source = self._source = document.source
        self._spans = private_spans(document) if change.is_yaml else []
        self._is_manifest = bool(change.manifests)
        start = source.line_span(document.start)[0]
        # One line past the end is taken, as context for a change on the last line.
        end = source.text.find(source.newline, document.end) + 1 or len(source.text)
        self.lines = re.findall(f"[^{source.newline}]*(?s:.)", source.text[start:end])
        self._starts = list(accumulate(map(len, self.lines), initial=start))
        self._first = source.line_at(start)

    def shown(self, index: int) -> str:
        """Return a line as the diff prints it, with its private values masked."""
        start = self._starts[index]
        body = self.lines[index].rstrip("\r\n")
        text = redact_code(masked(self._source.text, start, start + len(body), self._spans))
        if start == 0 and self._source.has_bom:
            text = BOM + text
        ending = self.lines[index][len(body) :]
        return text + (ending.removesuffix("\n") + "\n" if ending else _NO_FINAL_NEWLINE)

    def is_private(self, index: int) -> bool:
        """Return whether a line may hold a private value, and so must not be shown as context."""
        if self.lines[index].strip() not in self.shown(index):
            return True
        above = self.lines[index - 1].split()[-2:] if index else []
        if above[1:] == ["\\"] and is_secret_name(above[0]):
            return True
        if self._is_manifest:
            return False
        if _GIVES_A_DEFAULT.search(self.lines[index]):
            return True
        # Helm values and scripts have no fixed shape, so the line and those it is under decide.
        indent = math.inf
        for line in reversed(self.lines[: index + 1]):
            words = line.lstrip(" \t-")
            is_above = len(line) - len(words) < indent or line.rstrip().endswith("\\")
            if words.strip() and words[0] != "#" and is_above:
                indent = len(line) - len(words)
                if re.match(_PRIVATE_LINE, words):
                    return True
        return False

    def range(self, index: int, count: int) -> str:
        """Return `start,count` for a diff hunk's `@@` header, for `count` lines from `index`.

        If `count` is 0, `start` is the number of the line before.
        """
        return f"{self._first + (index if count else index - 1)},{count}"


def changes_between(before: Manifests, after: Manifests) -> list[SourceChange]:
    """Return the old and new version of each input, such as a file, that has been edited.

    `after` must be derived from `before` by `with_edits`, so that the inputs are in the same order.
    """
    return [
        SourceChange(old, new, list(zip(before[old], after[new], strict=True)))
        for old, new in zip(before, after, strict=True)
        if old is not new
    ]


def _hunks(old: _DiffLines, new: _DiffLines) -> Iterator[str]:
    from difflib import SequenceMatcher  # Most runs print no diff.

    def is_private_context(row: tuple[str, int, int]) -> bool:
        return row[0] == " " and old.is_private(row[1])

    for opcodes in SequenceMatcher(None, old.lines, new.lines).get_grouped_opcodes(1):
        # A row is a line's sign, its index among the old lines, and its index among the new.
        rows = []
        for kind, i, i_end, j, j_end in opcodes:
            if kind == "equal":
                rows += [(" ", i + n, j + n) for n in range(i_end - i)]
            else:
                rows += [("-", n, j) for n in range(i, i_end)]
                rows += [("+", i_end, n) for n in range(j, j_end)]
        for hunk in (list(run) for hidden, run in groupby(rows, is_private_context) if not hidden):
            old_range = old.range(hunk[0][1], sum(sign != "+" for sign, _, _ in hunk))
            new_range = new.range(hunk[0][2], sum(sign != "-" for sign, _, _ in hunk))
            yield f"@@ -{old_range} +{new_range} @@\n"
            for sign, i, j in hunk:
                yield sign + (new.shown(j) if sign == "+" else old.shown(i))


def changed_fields(
    old: Data, new: Data, path: tuple[Key, ...] = ()
) -> Iterator[tuple[tuple[Key, ...], Value | None]]:
    """Yield the path and the new value of each field in which two versions of an object differ.

    The value is None for a field that was removed, an `int` for a scalar that is all digits, and
    text for any other scalar. A changed list is yielded whole, as a list of strings, except that a
    list of mappings that has kept its length is compared item by item. `path` is put in front of
    each path.
    """
    if old == new:
        return
    if isinstance(new, dict):
        before = old if isinstance(old, dict) else {}
        for key in new | before:
            yield from changed_fields(before.get(key), new.get(key), (*path, key))
    elif isinstance(new, list):
        has_mappings = any(isinstance(each, dict) for each in new)
        if has_mappings and isinstance(old, list) and len(old) == len(new):
            for index, (first, second) in enumerate(zip(old, new, strict=True)):
                yield from changed_fields(first, second, (*path, index))
        else:
            yield path, [str(each) for each in new]
    else:
        yield path, None if new is None else int(str(new)) if str(new).isdecimal() else str(new)


def merge_patch(old: Manifest, new: Manifest) -> str:
    """Return the YAML of a strategic merge patch that turns the old object into the new one.

    Whatever looks like a credential in a changed text is masked. A mapping's value that is all
    digits is written as a number. The two objects must have the same containers, in the same order.
    """
    identity = {"name": old.ref.name}
    if old.ref.namespace:
        identity["namespace"] = old.ref.namespace
    head = {"apiVersion": old.root["apiVersion"].text(), "kind": old.kind, "metadata": identity}
    return as_yaml(head | _difference(old.data, new.data, ""))


class _BlockDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def as_yaml(data: object) -> str:
    """Return data as YAML for a person to read, with each script as a literal block."""
    return yaml.dump(data, Dumper=_BlockDumper, sort_keys=False)


def _difference(old: Data, new: Data, key: str) -> Any:
    if isinstance(new, dict):
        before = old if isinstance(old, dict) else {}
        changed = {
            k: _difference(before.get(k), v, k) for k, v in new.items() if v != before.get(k)
        }
        return changed | dict.fromkeys(k for k in before if k not in new)
    if isinstance(new, list) and isinstance(old, list) and key in _MERGED_BY_NAME:
        return [
            {"name": after.get("name")} | _difference(before, after, "")
            for before, after in zip(old, new, strict=True)
            if before != after and isinstance(after, dict)
        ]
    if isinstance(new, list):
        return [
            shown if isinstance(each, str) else each
            for each, shown in zip(new, redact_words(list(map(str, new))), strict=True)
        ]
    if isinstance(new, str):
        return int(new) if new.isdecimal() else redact_code(new)
    return new


def json_patch(old: Manifest, new: Manifest) -> list[dict[str, Any]]:
    """Return a JSON patch that turns the old object into the new one, with nothing masked.

    Unlike a strategic merge patch, it suits every kind. It tests the name of each list item that it
    changes, so it fails rather than change a container that has moved. Use it for objects from the
    API server, since in those from a file every number is text.
    """
    return list(patch_operations(old.data, new.data, ""))


def patch_operations(old: Data, new: Data, path: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON patch (RFC 6902) operations that turn the data `old` into `new`.

    `path` is the data's JSON pointer, such as `/spec`, or is empty for a whole object. A change to
    a list item that has a `name` is preceded by a `test` of that name.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        if path.rpartition("/")[2].isdecimal() and "name" in old:
            yield {"op": "test", "path": f"{path}/name", "value": old["name"]}
        for key in (key for key in old | new if old.get(key) != new.get(key)):
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            else:
                yield from patch_operations(old.get(key), new[key], inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            if before != after:
                yield from patch_operations(before, after, f"{path}/{index}")
    else:
        yield {"op": "add" if old is None else "replace", "path": path, "value": new}
