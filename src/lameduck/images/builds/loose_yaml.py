"""Read a repository's YAML files, in which any value may have an unexpected type."""

import re
from pathlib import Path
from typing import Any

from lameduck.images.repository_files import text_of
from lameduck.manifests.parsing import ParseError, parse
from lameduck.model.errors import LameduckError


def read_mappings(path: Path) -> list[dict[str, Any]]:
    """Return each document of a YAML file, or raise `LameduckError` if the file is invalid.

    A document that is not a mapping is returned as an empty one.
    """
    try:
        return [mapping(parse(each)) for each in re.split(r"(?m)^---\s*$", text_of(path))]
    except ParseError:
        # The parser's own message may quote the file, and so a variable's value.
        raise LameduckError(f"{path.name} is not valid YAML") from None


def read_mapping(path: Path) -> dict[str, Any]:
    """Return a YAML file's first document that is a non-empty mapping, or `{}` if it has none.

    Raise `LameduckError` if the file cannot be read or is not valid YAML.
    """
    return next(filter(None, read_mappings(path)), {})


def mapping(value: object) -> dict[str, Any]:
    """Return a YAML value if it is a mapping, or else an empty mapping."""
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    """Return a YAML value if it is a list, or else an empty list."""
    return value if isinstance(value, list) else []


def names(value: object) -> list[str]:
    """Return the items of a YAML list or the keys of a mapping, since Compose allows either."""
    return [str(each) for each in value] if isinstance(value, list | dict) else []
