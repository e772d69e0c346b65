"""Expand the Go templates of helmfiles and ApplicationSets, with Helm as the template engine.

helmfile itself is never run, since its hooks and its `exec` function run commands, and often
change a cluster. A function that reads the environment, a secret store or a command's output
gives a placeholder here, so nothing secret is read.
"""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lameduck.manifests.commands import output_of
from lameduck.manifests.releases.release import NotRenderedError
from lameduck.manifests.releases.values import as_json
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact

Context = Mapping[str, object]

_MOST_FILES = 100
_LONGEST_CAUSE = 300
# Helm 3's `tpl` needs `.Template` in its context. A file's name may be computed, so `readFile`
# fails with the name, and the template is expanded again with that file.
_EXPANDER = """\
{{- define "readFile" }}{{ $files := fromJson FILES }}
{{- if not (hasKey $files .) }}{{ fail (printf "it needs the file <%s>" .) }}{{ end }}
{{- get $files . }}{{ end }}
{{- define "normalize" }}
{{- regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- $texts := list }}
{{- range .Files.Get "texts.json" | fromJsonArray }}
{{- $texts = append $texts (tpl .text (set .context "Template" $.Template)) }}
{{- end }}
texts: {{ toJson $texts }}
"""
# Each function that Helm lacks is written with one that it has. `coalesce` returns its first
# argument whatever follows, and `and` returns its first empty one.
_REPLACEMENTS = {
    "requiredEnv": 'printf "${%s}"',
    "env": 'and ""',
    "expandenv": "print",
    "exec": 'coalesce "${exec}"',
    "envExec": 'coalesce "${exec}"',
    "fetchSecretValue": 'coalesce "${secret}"',
    "expandSecretRefs": "default dict",
    "readFile": 'include "readFile"',
    # https://github.com/argoproj/argo-cd/blob/master/applicationset/utils/template_functions.go
    "normalize": 'include "normalize"',
}
_STRING = r'"(?:\\.|[^"\\])*+"'
_ACTION = re.compile(rf'\{{\{{(?:{_STRING}|`[^`]*+`|[^"`{{])*?\}}\}}', re.DOTALL)
_VARIABLE, _TO_NUMBER = rf"\b(?:requiredEnv|env)\s+({_STRING})", r"\b(?:int|int64|atoi|float64)\b"
_VARIABLE_AS_NUMBER = re.compile(rf"{_VARIABLE}\s*\|\s*{_TO_NUMBER}|{_TO_NUMBER}\s+\({_VARIABLE}\)")
_WORD = re.compile(
    rf"{_STRING}|`[^`]*`|(?<![\w.$])(?P<name>\w+)(?P<rest>\s+(?P<text>{_STRING})(?P<end>\s*[-|)}}])?)?"
)


def expand(
    templates: Sequence[tuple[str, Context]], read_file: Callable[[str], str] | None = None
) -> list[str]:
    """Expand Go templates, each paired with the data that is its `.`, and return the texts.

    `read_file` returns a file's text for helmfile's `readFile` and `isFile`, and raises
    `LameduckError` if there is no such file. Without it, those functions fail. Raise
    `NotRenderedError` if Helm cannot expand a template, and `LameduckError` if Helm, or a file that
    `readFile` needs, is missing.
    """
    if not any("{{" in text for text, _ in templates):
        return [text for text, _ in templates]
    texts = [{"text": _for_helm(text, read_file), "context": each} for text, each in templates]
    files: dict[str, str] = {}
    while True:
        try:
            return _expanded_by_helm(texts, files)
        except LameduckError as error:
            if not error.message.startswith("`helm template` failed"):
                raise
            wanted = re.findall(r"needs the file <([^%\n]*?)>", error.message)
            if not (wanted and read_file and wanted[-1] not in files and len(files) < _MOST_FILES):
                # Helm's error quotes the whole template, and ends with the cause.
                cause = re.split(r'(?:": |^)template: ', error.message)[-1][-_LONGEST_CAUSE:]
                problem = f"lameduck cannot expand its template: {redact(cause)}"
                raise NotRenderedError(problem) from None
        name, text = wanted[-1], read_file(wanted[-1])
        files[name] = _for_helm(text, read_file) if name.endswith((".gotmpl", ".tpl")) else text


def _expanded_by_helm(texts: object, files: Mapping[str, str]) -> list[str]:
    """Expand the texts in a chart of their own. `files` are those that `readFile` can read."""
    with tempfile.TemporaryDirectory(prefix="lameduck-") as folder:
        Path(folder, "templates").mkdir()
        Path(folder, "Chart.yaml").write_text("{apiVersion: v2, name: text, version: 1.0.0}")
        template = _EXPANDER.replace("FILES", as_json(as_json(files)))
        Path(folder, "templates/text.yaml").write_text(template, "utf-8")
        Path(folder, "texts.json").write_text(as_json(texts), "utf-8")
        output = output_of(["helm", "template", folder])
    expanded: list[str] = json.loads(output.partition(b"texts: ")[2])
    return expanded


def with_templates_replaced(data: Any, change: Callable[[str], object]) -> Any:
    """Return a copy of nested data in which each Go template is replaced by `change(template)`.

    A template is any key or string value that contains `{{`.
    """
    if isinstance(data, dict):
        return {
            with_templates_replaced(key, change): with_templates_replaced(each, change)
            for key, each in data.items()
        }
    if isinstance(data, list):
        return [with_templates_replaced(each, change) for each in data]
    return change(data) if isinstance(data, str) and "{{" in data else data


def _for_helm(template: str, read_file: Callable[[str], str] | None) -> str:
    """Rewrite the calls of functions that Helm does not have, or has with other arguments."""

    def word(found: re.Match[str]) -> str:
        name, rest, end = found["name"], found["rest"] or "", found["end"] or ""
        if name in _REPLACEMENTS:
            return _REPLACEMENTS[name] + rest
        if not found["text"]:
            return found[0]
        argument = found["text"][1:-1]
        if name in ("get", "getOrNil"):
            keys = " ".join(f'"{key}"' for key in argument.split("."))
            return f"dig {keys}{' nil' if end or name == 'getOrNil' else ''}{end}"
        if name == "isFile" and read_file:
            return f"not {'false' if _exists(read_file, argument) else 'true'}{end}"
        return found[0]

    def action(found: re.Match[str]) -> str:
        # A placeholder must not be turned into the number 0.
        text = _VARIABLE_AS_NUMBER.sub(lambda call: f"requiredEnv {call[1] or call[2]}", found[0])
        return _WORD.sub(word, text)

    return _ACTION.sub(action, template)


def _exists(read_file: Callable[[str], str], name: str) -> bool:
    try:
        read_file(name)
    except LameduckError:
        return False
    return True
