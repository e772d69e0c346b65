"""Load manifests from every input. An input that cannot be read is reported, and stops no other."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from msgspec import Struct
from msgspec.structs import replace

from lameduck.manifests.discovery import Inputs
from lameduck.manifests.documents import Document, documents_in
from lameduck.manifests.fields import Manifest, manifests_in
from lameduck.manifests.parsing import MAX_OBJECTS, Data
from lameduck.manifests.source import Origin, Problem, Source, decode_source, read_bytes
from lameduck.model.errors import LameduckError

Manifests = Mapping[Source, list[Manifest]]

_DECLARING_KINDS = {
    "Application": "argoproj.io",
    "ApplicationSet": "argoproj.io",
    "HelmRelease": "helm.toolkit.fluxcd.io",
    "Kustomization": "kustomize.toolkit.fluxcd.io",
}
WORKLOAD_IS_A_TEMPLATE = "it is a template, so its workload was not checked; check what it renders"
_IS_A_TEMPLATE = "it is a template; check what it renders"
_HAS_A_WORKLOAD = (
    r"""(?m)^(?:[ -]*containers:|kind: *["']?"""
    r"""(?:Deployment|StatefulSet|DaemonSet|CronJob|Rollout|Pod)["']? *\r?$)"""
)
_STDIN = "<stdin>"
_LARGEST_READ_AHEAD = 1 << 20
_TYPE_FIELDS = (re.compile(rb"apiVersion[\"']?\s*:"), re.compile(rb"kind[\"']?\s*:"))


class Loaded(Struct):
    """The Kubernetes objects read from each input, and the inputs that were broken or skipped."""

    manifests: dict[Source, list[Manifest]] = {}
    problems: list[Problem] = []
    """These inputs are broken or unreadable."""
    skipped: list[Problem] = []
    """These say what was passed over, though it is not broken.

    That is a template found in a folder, or a part of a release that was not read, such as the
    values in a Secret.
    """
    unrendered: list[Problem] = []
    """These releases were not rendered, or only in part, most often for want of --fetch."""
    secrets: list[Manifest] | None = None
    """The Secrets that were read, or None if they are not kept. Only a rehearsal keeps them."""


ReadAhead = Callable[[Path], Loaded | None]
"""This returns what `load_found_file` has already given for a file, or None if it has not run."""


def load(
    inputs: Inputs,
    stdin: IO[bytes] | None = None,
    *,
    secrets: bool = False,
    ahead: ReadAhead | None = None,
) -> Loaded:
    """Read `stdin` and the plain files in `inputs`, and return the manifests and what failed.

    Secrets and CRDs are left out. If `secrets` is true, the Secrets are in the result's `secrets`.
    `ahead(path)` saves time by returning a file's objects if another process has already parsed it,
    and otherwise None. It is not called if `secrets` is true.
    """
    loaded = Loaded(problems=list(inputs.problems), secrets=[] if secrets else None)
    if stdin:
        with _reporting_errors(loaded, _STDIN):
            _add(loaded, decode_source(_STDIN, read_bytes(stdin), Origin.STDIN))
    for path in inputs.named:
        with _reporting_errors(loaded, path.as_posix()):
            _add(loaded, _read_file(path, is_named=True))
    for path in inputs.found:
        if ahead and not secrets and (read := ahead(path)):
            loaded.manifests |= read.manifests
            loaded.problems += read.problems
            loaded.skipped += read.skipped
            continue
        with _reporting_errors(loaded, path.as_posix()):
            _add(loaded, _read_file(path, is_named=False), skip_template=True)
    return loaded


def load_found_file(path: Path) -> Loaded | None:
    """Read and parse one file that a search of a folder found, and return its manifests.

    A forked process calls this to spare the main process the work. It returns None for a file of
    over 1 MiB, which the main process then reads, so that the two never both parse a large one.
    """
    return load(Inputs(found=[path])) if path.stat().st_size <= _LARGEST_READ_AHEAD else None


@contextlib.contextmanager
def _reporting_errors(loaded: Loaded, name: str) -> Iterator[None]:
    try:
        yield
    except (LameduckError, OSError) as error:
        loaded.problems.append(Problem(name, None, getattr(error, "strerror", None) or str(error)))
    except MemoryError:
        loaded.problems.append(Problem(name, None, "there is not enough memory to read it"))


def load_objects(
    name: str, origin: Origin, objects: Sequence[Data]
) -> dict[Source, list[Manifest]]:
    """Return already parsed objects, such as an API server's, as the manifests of one source.

    `name` is what messages call the source. Secrets, CRDs and broken objects are left out.
    """
    source = Source(name, "", origin, objects=tuple(objects))
    return {source: manifests_of(source)[0]}


def manifests_of(
    source: Source, secrets: list[Manifest] | None = None
) -> tuple[list[Manifest], list[Problem]]:
    """Return the manifests in a source, and a `Problem` for each document that is broken.

    Secrets and CRDs are left out. The Secrets are appended to `secrets`, if that list is given.
    """
    manifests: list[Manifest] = []
    problems = []
    for document in documents_in(source):
        if isinstance(document, Problem):
            problems.append(document)
            continue
        found, data = list(islice(_objects_in(document), MAX_OBJECTS + 1)), document.data
        if len(manifests) + len(found) > MAX_OBJECTS:
            message = f"it has more than the limit of {MAX_OBJECTS:,} objects"
            return [], [Problem(source.name, None, message)]
        # A release cannot be rendered with placeholders for its values.
        if document.is_partial and data and (not found or any(map(declares_releases, found))):
            problems.append(template_problem(document))
            continue
        manifests += [
            one for one in found if one.kind not in ("Secret", "CustomResourceDefinition")
        ]
        if secrets is not None:
            secrets += [one for one in found if one.kind == "Secret"]
        # A workload whose `kind` or `apiVersion` is misspelt must not pass for some other file.
        if not found and isinstance(data, dict) and {"metadata", "spec"} <= data.keys():
            message = "this object needs both apiVersion and kind"
            problems.append(Problem(source.name, source.line_at(document.start), message))
    return _with_written_forms(manifests, source), problems


def _with_written_forms(manifests: list[Manifest], source: Source) -> list[Manifest]:
    """Set `written` on each manifest in which a Flux variable's default may be overridden."""
    if source.without_defaults is None:
        return manifests
    twins = manifests_of(replace(source, text=source.without_defaults, without_defaults=None))[0]
    if len(twins) != len(manifests):
        return manifests  # A variable has broken a document, which is reported.
    return [
        each if each.data == twin.data else replace(each, written=twin.data)
        for each, twin in zip(manifests, twins, strict=True)
    ]


def _objects_in(document: Document) -> Iterator[Manifest]:
    for manifest in manifests_in(document):
        if manifest.kind == "Template" and manifest.group in ("template.openshift.io", ""):
            from lameduck.manifests.openshift import objects_in  # Few files are for OpenShift.

            yield from objects_in(manifest)
        else:
            yield manifest


def template_problem(document: Document) -> Problem:
    """Return a problem that says a document is a template that must be rendered to be checked.

    Its line is that of the first template tag.
    """
    source = document.source
    pairs = zip(document.text, source.text[document.start : document.end], strict=True)
    first_tag = next((n for n, (fixed, written) in enumerate(pairs) if fixed != written), 0)
    line = source.line_at(document.start + first_tag)
    return Problem(source.name, line, _about_template(document.text))


def _about_template(text: str) -> str:
    return WORKLOAD_IS_A_TEMPLATE if re.search(_HAS_A_WORKLOAD, text) else _IS_A_TEMPLATE


def declares_releases(manifest: Manifest) -> bool:
    """Return whether the object tells Argo CD or Flux to deploy a chart or a folder."""
    return _DECLARING_KINDS.get(manifest.kind) == manifest.group


def refuse_manifest_as_values(file: str) -> None:
    """Raise an error if a file that was given as Helm values is really a Kubernetes manifest.

    The mistake is easy to make, since `-f` names a manifest in kubectl.
    """
    try:
        source = _read_file(Path(file), is_named=False) if Path(file).is_file() else None
    except LameduckError as error:
        raise LameduckError(f"{file}: {error.message}") from None
    if source and any(each.ref.name for each in manifests_of(source)[0]):
        hint = "Give it as a path instead."
        raise LameduckError(f"{file} is a manifest, not a chart's values", hint=hint)


def _read_file(path: Path, *, is_named: bool) -> Source:
    """Read a file as a `Source`, which is empty if the file seems to hold no Kubernetes object.

    If `is_named` is true, the user asked for this file by name, and its text is always kept.
    """
    with path.open("rb", buffering=0) as file:
        data = read_bytes(file)
    # NULs are ignored, so that a manifest in UTF-16 is reported rather than passed over.
    plain = data.replace(b"\0", b"") if b"\0" in data else data
    is_wanted = is_named or all(field.search(plain) for field in _TYPE_FIELDS)
    return decode_source(path.as_posix(), data if is_wanted else b"")


def _add(loaded: Loaded, source: Source, *, skip_template: bool = False) -> None:
    manifests, problems = manifests_of(source, loaded.secrets)
    if problems and source.origin is Origin.FILE and _is_of_a_template(problems[0], source):
        problem = Problem(source.name, problems[0].line, _about_template(source.text))
        (loaded.skipped if skip_template else loaded.problems).append(problem)
        problems = []
    loaded.problems += problems
    if manifests or source.release:
        loaded.manifests[source] = manifests


def _is_of_a_template(problem: Problem, source: Source) -> bool:
    """Return whether a template caused a problem, as when its line or the one above has `{{`."""
    line = problem.line
    nearby = source.text.split("\n", line)[max(0, line - 2) : line] if line else []
    has_syntax = any(re.search(r"\{\{|\{%|<%|^\s*#@", each) for each in nearby)
    return has_syntax or problem.message in (_IS_A_TEMPLATE, WORKLOAD_IS_A_TEMPLATE)
