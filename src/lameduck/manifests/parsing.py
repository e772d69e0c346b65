"""Parse one YAML or JSON document into plain data, with libyaml.

Kubernetes parses YAML with a Go port of libyaml, so the two accept the same syntax. Every scalar
but null stays text here. What a scalar means depends on its field, so `Field` converts it, and
`y`, `0644` and `1.10` are never mangled on the way.
"""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

Data = dict[str, "Data"] | list["Data"] | str | float | None
"""A document holds plain data. Only an object from an API server has numbers and booleans."""

ItemSpans = dict[int, tuple[int, int]]
"""This maps the `id` of each item of a List to the offsets at which its text starts and ends."""

MERGE_KEY = "<<"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
# Each limit is several times what a rendered chart of 20 MB needs.
_MAX_COLLECTIONS = 1_000_000
_MAX_ALIASED_VALUES = 2_000_000
_MAX_DEPTH = 200
MAX_OBJECTS = 50_000
"""One input may hold this many documents, and this many Kubernetes objects."""
_HINTS = {
    "\t": "YAML is indented with spaces, not tabs",
    "\xa0": "there is a no-break space here, as in text copied from a page",
    "```": "remove the Markdown fence",
    "\0": "the file seems to be UTF-16 or UTF-32, so save it as UTF-8",
}


class ParseError(Exception):
    """A document is not valid YAML, or is over a limit. `offset` is where the problem is."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


def event_reader(text: str) -> Callable[[], Any]:
    """Return a function that gives the next libyaml parser event for `text` on each call.

    The events' offsets count characters, not bytes.
    """
    # libyaml rejects some characters and escapes that JSON allows. It is given a stand-in of the
    # same length for each, and a string that held one is then decoded from the original text.
    safe = text.rstrip("\t\x1a")
    if "\\u" in safe and re.match(r"(?:---)?\s*[{\[]", safe):
        safe = re.sub(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}", r"\\ufffd", safe)
    if not safe.isascii() or "\x7f" in safe:
        safe = re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", "\ufffd", safe)
    next_event = (yaml._yaml.CParser if yaml.__with_libyaml__ else yaml.BaseLoader)(safe).get_event

    def next_restored_event() -> Any:
        event: Any = next_event()
        if getattr(event, "style", None) == '"':
            with contextlib.suppress(ValueError, msgspec.DecodeError):
                event.value = msgspec.json.decode(
                    text[event.start_mark.index : event.end_mark.index]
                )
        return event

    return next_event if safe == text else next_restored_event


def parse(text: str) -> Data:
    """Return the data of one YAML or JSON document, or raise `ParseError`."""
    return parse_with_items(text)[0]


def parse_with_items(text: str) -> tuple[Data, ItemSpans]:
    """Parse a YAML or JSON document, and return its data and a dict of its items' text offsets.

    The items are the mappings in a list that is the document itself or is under a top-level key,
    such as the `items` of a `kind: List`. The dict is empty if the document uses YAML anchors.
    Raise `ParseError` if the text is invalid or over a limit.
    """
    try:
        return _DataBuilder(text).build()
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        if error.context_mark and re.search("quoted scalar|simple key", str(error.context)):
            offset = error.context_mark.index
        problem = str(error.problem)
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text)
        offset = control.start() if control else 0
        problem = "it holds a control character"
    # The parser's own words do not name what is hard to see, in this line or the one above.
    nearby = "\n".join(text[max(0, offset - 500) : offset + 3].split("\n")[-2:])
    hints = [hint for characters, hint in _HINTS.items() if characters in nearby]
    if re.match(r"(?s)\s*(?:[{\[].*\n\s*)?//", text[: offset + 3]):
        hints.append("JSON cannot hold // comments")
    raise ParseError("; ".join([problem, *hints[:1]]), offset)


class _DataBuilder:
    """A builder of plain Python data from the events of the libyaml parser.

    It is used in place of PyYAML's loader, which is slower and does not limit a document's size or
    depth.
    """

    def __init__(self, text: str) -> None:
        self._next_event = event_reader(text)
        self._anchors: dict[str, tuple[Data, int]] = {}
        self._item_spans: ItemSpans = {}
        self._last_mapping_end: Any = None
        self._values = self._aliased_values = self._collections = 0

    def build(self) -> tuple[Data, ItemSpans]:
        """Parse the document, and return its data and, for a List, its items' text offsets."""
        self._next_event()
        if type(self._next_event()) is yaml.StreamEndEvent:
            return None, {}
        data = self._value(self._next_event(), 0)
        self._next_event()
        if type(event := self._next_event()) is not yaml.StreamEndEvent:
            raise _error_at(event, "a second document needs a --- line")
        return data, {} if self._anchors else self._item_spans

    def _value(self, event: Any, depth: int) -> Data:
        kind, values_before = type(event), self._values
        self._values += 1
        value: Data
        if kind is AliasEvent:
            return self._alias(event)
        if kind is ScalarEvent:
            value = None if event.value in _NULLS and event.implicit[0] else event.value
        elif depth >= _MAX_DEPTH:
            raise _error_at(event, f"it is nested deeper than {_MAX_DEPTH} levels")
        elif self._collections >= _MAX_COLLECTIONS:
            limit = f"{_MAX_COLLECTIONS:,} mappings and lists"
            raise _error_at(event, f"the document has more than {limit}")
        else:
            self._collections += 1
            value = self._mapping(depth) if kind is MappingStartEvent else self._list(depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values_before)
        return value

    def _list(self, depth: int) -> list[Data]:
        items = []
        while type(event := self._next_event()) is not SequenceEndEvent:
            items.append(self._value(event, depth + 1))
            is_item = depth <= 1 and isinstance(items[-1], dict)
            if is_item and not self._anchors and len(self._item_spans) < MAX_OBJECTS:
                end = self._last_mapping_end.end_mark.index
                self._item_spans[id(items[-1])] = (event.start_mark.index, end)
        return items

    def _mapping(self, depth: int) -> dict[str, Data]:
        mapping: dict[str, Data] = {}
        next_event = self._next_event
        value: Data
        # Most of a parse is spent here, so ordinary keys and values do not go through `_value`.
        while type(event := next_event()) is not MappingEndEvent:
            is_ordinary = type(event) is ScalarEvent and not event.anchor
            key = event.value if is_ordinary else self._value(event, depth + 1)
            if type(key) is not str:
                raise _error_at(event, "a key is not plain text")
            child = next_event()
            if type(child) is ScalarEvent and not child.anchor and child.value not in _NULLS:
                value = child.value
            else:
                value = self._value(child, depth + 1)
            if key == MERGE_KEY and not getattr(event, "style", None):
                mapping.update(_merged(value, event))
            else:
                mapping[sys.intern(key)] = value
        self._values += len(mapping)
        self._last_mapping_end = event
        return mapping

    def _alias(self, event: Any) -> Data:
        if event.anchor not in self._anchors:
            raise _error_at(event, "an alias names no anchor that is complete before it")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased_values += size
        if self._aliased_values > _MAX_ALIASED_VALUES:
            limit = f"{_MAX_ALIASED_VALUES:,} values"
            raise _error_at(event, f"its aliases expand to more than {limit}")
        return value


def _merged(value: Data, event: Any) -> dict[str, Data]:
    """Return the entries that a YAML merge key (`<<`) adds to its mapping.

    If several merged mappings have the same key, the first one's value is used. Contrary to the
    YAML specification, Kubernetes lets merged entries replace the keys written above the `<<`:
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/vendor/sigs.k8s.io/yaml/yaml.go
    """
    merged: dict[str, Data] = {}
    for mapping in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise _error_at(event, "<< can merge only mappings")
        merged.update(mapping)
    return merged


def _error_at(event: Any, message: str) -> ParseError:
    return ParseError(message, event.start_mark.index)
