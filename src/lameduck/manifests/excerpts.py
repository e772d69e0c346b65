"""Quote the lines of a manifest, with the Secrets and environment values in them masked."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from lameduck.manifests.documents import Document
from lameduck.manifests.fields import Field, ShapeError
from lameduck.manifests.nodes import YamlNode, nodes_of
from lameduck.manifests.source import Origin, Problem
from lameduck.model.redaction import HIDDEN, is_secret_name, redact_code, redact_words

Span = tuple[int, int]

_VALUE_HOLDERS = ("env", "httpHeaders", "parameters")
_WHOLLY_PRIVATE = ("stringData", "binaryData", "kubectl.kubernetes.io/last-applied-configuration")
_BARE_MARKER = re.compile(r"(?:---|[\s,\]]*?)\s*?$", re.MULTILINE)
_LONGEST_LINE = 200
_LONGEST_QUOTE = 400


class Excerpt(Struct, frozen=True):
    """The line of a manifest that a finding points at, and the means to quote it."""

    file: str
    line: int | None
    """The line is None for rendered text that cannot be traced to a line of its template."""
    column: int
    """The column at which the finding starts, from 1. It is always 1 for rendered text."""
    quote: Callable[[], tuple[str, Span]]
    """This returns the line's text with private values masked, and the span of it to underline."""
    rendered: bool
    """Whether the text is the output of a program, such as Helm, and not a line of `file`."""
    is_live: bool = False
    """Whether the object came from a cluster or an image, so that there is no text to quote."""


def span_of(field: Field, offset: int | None = None) -> Span | None:
    """Return the offsets at which a field starts and ends in the text of its input.

    For a missing field they are its nearest parent's, and for a mapping or a list its key's. With
    `offset`, they start at that character of the field's value. The result is None for a live
    object, which has no text, and for a document that is too large to search.
    """
    document = field.manifest.document
    if document.source.objects or document.is_too_large_to_quote:
        return None
    key, value = nodes_of(document.text).nearest(field.path)
    if offset is not None and (found := offset_in(document.text, value, field.text(), offset)):
        return document.start + found, document.start + value.end
    end = key.end if value.entries or value.items else value.end
    return document.start + key.start, document.start + end


def excerpt_of(field: Field, offset: int | None = None, span: Span | None = None) -> Excerpt:
    """Return the manifest line that holds a field, or that of its nearest parent if it is missing.

    If `offset` is given, return the line that holds that character of the field's value, such as
    one command of a script. For a huge document, return its first line's number with the field's
    path in place of the text. `span` saves time if the caller has `span_of(field, offset)`.
    """
    document = field.manifest.document
    source = document.source
    if source.objects:
        return Excerpt(source.name, None, 1, lambda: ("", (0, 0)), rendered=True, is_live=True)
    span = span or span_of(field, offset)
    if span is None:
        line = None if document.is_rendered else source.line_at(document.start)
        path = (field.dotted, (0, len(field.dotted)))
        return Excerpt(template_of(document), line, 1, lambda: path, document.is_rendered)
    start, end = span
    line_start, line_end = source.line_span(start)
    column = start - line_start + 1
    end = max(start, min(end, line_end))
    if line_end - line_start > _LONGEST_LINE:
        line_start = start
        line_end = end = min(end, start + _LONGEST_LINE)

    def quote() -> tuple[str, Span]:
        whole = _shown(document, line_start, line_end)
        first, last = start - line_start, end - line_start
        if whole != source.text[line_start:line_end]:
            first, last = (len(_shown(document, line_start, each)) for each in (start, end))
        return whole, (first, max(first + 1, min(len(whole), last)))

    if not document.is_rendered:
        return Excerpt(source.name, source.line_at(start), column, quote, rendered=False)
    file = template_of(document)
    line = _only_line_like(file, source.text[line_start:line_end]) if document.template else None
    return Excerpt(file, line, 1, quote, rendered=True)


def problem_of(error: ShapeError) -> Problem:
    """Turn an error about a wrongly typed field into a `Problem` with the field's file and line."""
    excerpt = excerpt_of(error.field)
    return Problem(excerpt.file, excerpt.line, f"{error.field.manifest}: {error}")


def template_of(document: Document) -> str:
    """Return the name of the file that a user must edit to change a YAML document.

    That is its template if Helm rendered it, and otherwise the input that it was read from.
    """
    source, template = document.source, document.template
    if template and source.origin is Origin.HELM and Path(source.name).is_dir():
        return (Path(source.name) / template.partition("/")[2]).as_posix()
    return template if template and document.is_rendered else source.name


def offset_in(text: str, scalar: YamlNode, value: str, offset: int) -> int | None:
    """Convert an offset in a YAML scalar's parsed `value` to an offset in the document's `text`.

    The result is where the word that starts at `offset` is written. It is None if that word cannot
    be found, as when it is written with escapes.
    """
    scalar = scalar.target or scalar
    word = value[offset:].split(maxsplit=1)[:1]
    if not word:
        return None
    found = scalar.start - 1
    for _ in range(value.count(word[0], 0, offset) + 1):
        found = text.find(word[0], found + 1, scalar.end)
        if found < 0:
            return None
    return found


@lru_cache(maxsize=2)
def private_spans(document: Document) -> list[Span]:
    """Return the sorted (start, end) offsets of the text to mask when a YAML document is quoted.

    They cover values that could be secret, such as those of environment variables, and also the
    file's other documents, so that none of those is quoted by accident.
    """
    nodes = (each.target or each for each in _private_nodes(document.text))
    spans = {(document.start + node.start, document.start + node.end) for node in nodes}
    # What shares a line with the document, or follows it, may be anything but a bare marker.
    text = document.source.text
    marker = _BARE_MARKER.match(text, document.end)
    spans |= {(0, document.start), (marker.end() if marker else document.end, len(text))}
    outermost: list[Span] = []
    for first, last in sorted(spans, key=lambda span: (span[0], -span[1])):
        if first < last and not (outermost and first < outermost[-1][1]):
            outermost.append((first, last))
    return outermost


def masked(text: str, start: int, end: int, spans: list[Span]) -> str:
    """Return `text[start:end]`, with `***` in place of each (start, end) range in `spans`.

    `spans` must be sorted.
    """
    pieces = []
    done = start
    for index in range(max(0, bisect_left(spans, (start,)) - 1), bisect_left(spans, (end,))):
        first, last = spans[index]
        if last > done:
            pieces += [text[done : max(done, first)], HIDDEN]
            done = min(last, end)
    return "".join([*pieces, text[done:end]])


def _private_nodes(text: str) -> Iterator[YamlNode]:
    for node in nodes_of(text).mappings():
        kind = node.child("kind")
        is_secret = kind is not None and "Secret" in text[kind[1].start : kind[1].end]
        for name, (_, value) in (node.entries or {}).items():
            is_scalar = value.entries is None and value.items is None
            is_credential = is_scalar and name != "key" and is_secret_name(name)
            if name in _VALUE_HOLDERS:
                entries = (item.child("value") for item in (value.target or value).items or ())
                yield from (entry[1] for entry in entries if entry)
            elif name in _WHOLLY_PRIVATE or (name == "data" and is_secret) or is_credential:
                yield value
            elif items := (value.target or value).items:
                yield from _secret_arguments(text, items)


def _secret_arguments(text: str, items: list[YamlNode]) -> Iterator[YamlNode]:
    """Yield each item of a YAML list that follows an option such as `--token`."""
    words = ["" if each.entries else text[each.start : each.end].strip("\"'") for each in items]
    if any(word.startswith("-") for word in words):
        shown = zip(items, redact_words(words), strict=True)
        yield from (item for item, word in shown if word == HIDDEN)


def _shown(document: Document, start: int, end: int) -> str:
    text = masked(document.source.text, start, end, private_spans(document))
    return redact_code(text, _LONGEST_QUOTE).replace("\t", " ")


def _only_line_like(file: str, wanted: str) -> int | None:
    """Return the number of the only line in a file that resembles `wanted`, or else None.

    Look first for a unique line that equals `wanted` apart from indentation, and then for a unique
    line with the same YAML key.
    """
    try:
        lines = Path(file).read_text(errors="replace").split("\n") if Path(file).is_file() else []
    except (OSError, ValueError):
        return None
    for same in (str.strip, lambda line: line.strip().partition(":")[0]):
        numbers = [n for n, line in enumerate(lines, start=1) if same(line) == same(wanted)]
        if len(numbers) == 1:
            return numbers[0]
    return None
