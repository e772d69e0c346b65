"""Split a source into documents before parsing, so that a broken document spoils no other.

kubectl splits its input in the same way:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/apimachinery/pkg/util/yaml/decoder.go
"""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from msgspec import Struct

from lameduck.manifests.parsing import MAX_OBJECTS, Data, ItemSpans, ParseError, parse_with_items
from lameduck.manifests.source import BOM, Origin, Problem, Source

# Counting these bounds the number of values, and so the memory, before any is parsed.
_SEPARATORS = ("\n", ":", ",", "[", "{", "- ", "? ")
_MAX_SEPARATORS = 4_000_000
# The position of every value takes several times the memory of the data.
_MAX_SEPARATORS_TO_QUOTE = 500_000
_MAX_ITEM_INDENT = 40
_DOCUMENT_START = re.compile(rf"\n(?:%[^\n]*\n\n?)*{BOM}?---(?=\s|$)")
# Files that were joined by `cat` keep their byte order marks.
_INNER_BOM = re.compile(rf"(?:---[^\r\n]*\s+)?{BOM}")
_HELM_COMMENT = re.compile(r"(?:---\s+)?# Source: ([^\r\n]+)")
_JSON_START = re.compile(r'\s*(?=\{\s*")')


class Document(Struct, frozen=True, eq=False, dict=True):
    """One parsed YAML or JSON document of an input, or one item of a Kubernetes List.

    `start` and `end` are its offsets in the input's text. For an object from the API server, which
    has no text, both hold the object's position in the list of objects that were read.
    """

    source: Source
    start: int
    end: int
    data: Data
    item_spans: ItemSpans = {}
    """For a List, this gives the offsets of each item's text, by the `id` of the item's data."""
    indent: int = 0
    """An item of a List begins with this many characters of indentation and dash."""
    fixed_text: str | None = None
    """The text with each template tag, such as `{{ .name }}`, replaced so that it parses.

    It is None if the document has no such tags.
    """

    def __repr__(self) -> str:
        return f"Document({self.source.name!r}, {self.start})"

    def item_document(self, item: Data) -> "Document | None":
        """Return an item of this `kind: List` document as a document of its own.

        Return None if the item does not begin a line, or if the List uses YAML anchors.
        """
        if id(item) not in self.item_spans:
            return None
        start, end = (self.start + offset for offset in self.item_spans[id(item)])
        line_start = self.source.text.rfind("\n", max(0, start - _MAX_ITEM_INDENT), start) + 1
        indent = start - line_start
        if indent > _MAX_ITEM_INDENT or self.source.text[line_start:start].strip(" \t-"):
            return None
        return Document(self.source, line_start, end, item, indent=indent)

    @property
    def is_partial(self) -> bool:
        """Whether the document has unrendered template tags, so that only the rest was read."""
        return self.fixed_text is not None

    @cached_property
    def text(self) -> str:
        """The document's own part of the source text.

        For an item of a List, the leading `-` is replaced with a space, so that the text parses on
        its own. A template's tags are replaced with stand-ins of the same length.
        """
        if self.fixed_text is not None:
            return self.fixed_text
        return " " * self.indent + self.source.text[self.start + self.indent : self.end]

    @cached_property
    def is_too_large_to_quote(self) -> bool:
        """Whether finding the positions of the document's values would take too much memory."""
        return _has_more_separators(self.text, _MAX_SEPARATORS_TO_QUOTE)

    @property
    def is_rendered(self) -> bool:
        """Whether a program produced the document, so that there is no file to point at or edit."""
        if self.source.origin is Origin.STDIN:
            return bool(self.template)
        return self.source.origin is not Origin.FILE

    @property
    def template(self) -> str | None:
        """The template that Helm's `# Source:` comment names, or None if there is no comment."""
        comment = _HELM_COMMENT.match(self.source.text, self.start)
        return comment[1].strip() if comment else None


def documents_in(source: Source) -> Iterator[Document | Problem]:
    """Yield each document of the source, or a problem in place of one that cannot be parsed."""
    if source.objects:
        yield from (Document(source, n, n, each) for n, each in enumerate(source.objects))
        return
    text = source.text
    if _has_more_separators(text, _MAX_SEPARATORS):
        limit = f"{_MAX_SEPARATORS:,} lines, colons, commas, dashes and brackets"
        yield Problem(source.name, None, f"it has more than the limit of {limit}")
        return
    starts = _document_starts(text)
    if len(starts) > MAX_OBJECTS:
        yield Problem(source.name, None, f"it has more than the limit of {MAX_OBJECTS:,} documents")
        return
    for start, end in pairwise([*starts, len(text)]):
        if bom := _INNER_BOM.match(text, start):
            start = bom.end()
        yield _document_at(source, start, end)


def _has_more_separators(text: str, limit: int) -> bool:
    if len(text) <= limit:
        return False
    lone_returns = text.count("\r") - text.count("\r\n")
    return sum(map(text.count, _SEPARATORS)) + lone_returns > limit


def _document_at(source: Source, start: int, end: int) -> Document | Problem:
    text = source.text[start:end]
    try:
        document = Document(source, start, end, *parse_with_items(text))
    except ParseError as error:
        offset = min(start + error.offset, max(start, end - 1))
        problem = Problem(source.name, source.line_at(offset), str(error))
        return _partial_document(source, start, end) or problem
    # ytt's values are comments to YAML, so their fields would seem to be empty.
    return (": #@ " in text and _partial_document(source, start, end)) or document


def _partial_document(source: Source, start: int, end: int) -> Document | None:
    """Return the fixed parts of a template in a file, or None if they cannot be read."""
    from lameduck.manifests.placeholders import read_fixed_parts  # Few files are templates.

    read = read_fixed_parts(source.text[start:end]) if source.origin is Origin.FILE else None
    return read and Document(source, start, end, read[1], fixed_text=read[0])


def _document_starts(text: str) -> list[int]:
    # The newline put in front lets `---` on the first line match, and shifts each start by one.
    # A search for one kind of line break is several times as fast as one for either.
    lines = "\n" + text.replace("\r", "\n")
    if starts := [found.start() for found in _DOCUMENT_START.finditer(lines)]:
        return sorted({0, *starts})
    first = _JSON_START.match(text)
    starts = [first.end() if first else 0]
    # kubectl also takes JSON objects one after another, as `jq` prints them.
    if first and re.search(r"\}\s*\{", text):
        decoder = json.JSONDecoder(object_pairs_hook=lambda _: None, strict=False)
        non_space = re.compile(r"\S")
        # A broken object ends the splitting, and the parser then reports it.
        with contextlib.suppress(ValueError, RecursionError):
            while following := non_space.search(text, decoder.raw_decode(text, starts[-1])[1]):
                starts.append(following.start())
    return starts
