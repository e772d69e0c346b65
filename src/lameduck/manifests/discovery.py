"""Find the files, Helm charts and kustomizations under the paths that a user names."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from lameduck.manifests.fields import ShapeError, field_over
from lameduck.manifests.parsing import Data, ParseError, parse
from lameduck.manifests.source import Problem, decode_source, read_bytes
from lameduck.model.errors import LameduckError

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_CHART = "Chart.yaml"
_HELMFILE = re.compile(r"helmfile(?:[-_.][\w.-]+)?\.ya?ml(?:\.gotmpl)?")
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
_NEVER_PATHS = ("literals", "commonAnnotations", "annotations", "valuesInline")
_NEVER_ENTERED = ("node_modules", "__pycache__", "site-packages")
_HIDDEN_BUT_ENTERED = (".k8s", ".kubernetes", ".helm", ".deploy", ".argocd", ".flux")


class Inputs(Struct):
    """The manifest files, Helm charts and kustomizations to load, in a separate list for each."""

    named: list[Path] = []
    """The user named these files, so they must be manifests."""
    found: list[Path] = []
    """These files were found in folders, so they may be anything."""
    charts: list[Path] = []
    libraries: list[Path] = []
    """These charts render nothing by themselves, but others may depend on them."""
    kustomizations: list[Path] = []
    helmfiles: list[Path] = []
    problems: list[Problem] = []
    """These paths do not exist, or could not be searched."""
    paths: Sequence[Path] = ()
    """These are the paths that the user named."""
    is_excluded: Callable[[Path], bool] = lambda path: False
    """This says whether the user's config file leaves a path out."""


def discover(paths: Sequence[Path], is_excluded: Callable[[Path], bool]) -> Inputs:
    """Return the manifest files, Helm charts and kustomizations under the paths, each only once.

    Components, and the files, bases and charts that a kustomization uses, are left out unless
    `paths` names them, since they are checked through a kustomization. `is_excluded` says which
    files and folders a search skips. A path that does not exist is put in the result's `problems`.
    """
    inputs = Inputs(paths=paths, is_excluded=is_excluded)
    named_kustomizations = []
    for path in paths:
        if path.is_dir():
            search(path, inputs)
        elif not path.exists():
            message = "there is no such file or folder"
            inputs.problems.append(Problem(path.as_posix(), None, message))
        elif path.name == _CHART or path.suffix == ".tgz":
            inputs.charts.append(path.parent if path.name == _CHART else path)
        elif path.name in KUSTOMIZATIONS:
            named_kustomizations.append(path)
        elif _is_helmfile(path):
            inputs.helmfiles.append(path)
        else:
            inputs.named.append(path)
    named_kustomizations += [each for each in inputs.kustomizations if each.parent in paths]

    # A base or a patch means nothing alone. It is checked through the overlays that use it.
    configs = {path: read_config(path) for path in (*inputs.kustomizations, *named_kustomizations)}
    used = {part for path, config in configs.items() for part in _paths_in(path, config)}
    inputs.kustomizations = _unique(
        path
        for path, config in configs.items()
        if path in named_kustomizations
        or (path.parent.resolve() not in used and config.get("kind") != "Component")
    )
    inflated = [each for path, config in configs.items() for each in helm_charts_of(path, config)]
    inputs.charts = _unique(inputs.charts, taken=(each for each in inflated if each not in paths))
    inputs.named = _unique(inputs.named)
    inputs.helmfiles = _unique(inputs.helmfiles)
    inputs.found = _unique(inputs.found, taken=(*used, *inputs.named))
    return inputs


def name_in_base(kustomization: Path, name: str) -> str:
    """Return an object's name without the kustomization's `namePrefix` and `nameSuffix`.

    That is the name by which the kustomization's patches refer to the object.
    """
    config = read_config(kustomization)
    prefix, suffix = (str(config.get(key) or "") for key in ("namePrefix", "nameSuffix"))
    return name.removeprefix(prefix).removesuffix(suffix)


def kustomization_in(folder: Path) -> Path | None:
    """Return the kustomization file in a folder, or None if it has none."""
    return next((folder / name for name in KUSTOMIZATIONS if (folder / name).is_file()), None)


def files_used_by(paths: Iterable[Path]) -> set[Path]:
    """Return the real paths of these files and kustomizations, and of every local file they use.

    A folder stands for its kustomization file.
    """
    used: set[Path] = set()
    pending = [path.resolve() for path in paths]
    while pending:
        path = pending.pop()
        file = kustomization_in(path) if path.is_dir() else path
        if file and file not in used and file.is_file():
            used.add(file)
            if file.name in KUSTOMIZATIONS:
                pending += _paths_in(file, read_config(file))
    return used


def helm_charts_of(kustomization: Path, config: Data) -> Iterator[Path]:
    """Yield the folder in which kustomize looks for each of a kustomization's `helmCharts`.

    `config` is the parsed text of the file `kustomization`. The folders need not exist.
    """
    fields = field_over(config)
    with contextlib.suppress(ShapeError):  # kustomize reports a field of the wrong type.
        home = kustomization.parent / (fields["helmGlobals"]["chartHome"].text() or "charts")
        for chart in fields["helmCharts"]:
            name, version = chart["name"].text(), chart["version"].text()
            yield home / f"{name}-{version}" / name if chart["repo"] and version else home / name


def search(top: Path, inputs: Inputs) -> None:
    """Add the charts, kustomizations, helmfiles and YAML or JSON files under `top` to `inputs`.

    The search skips excluded paths, most hidden folders, those such as `node_modules`, and all of a
    chart's files but its helmfiles. It follows links to folders last, so that a file is known by
    its own path if it can be, and never follows one to a folder above `top`.
    """
    seen = {_inode(above) for above in top.resolve().parents}
    pending = [top]
    while pending:
        pending += _search_without_links(pending.pop(0), inputs, seen)


def _search_without_links(top: Path, inputs: Inputs, seen: set[object]) -> list[Path]:
    """Add what is under `top` to `inputs`, and return the links to folders that it met."""

    def report(error: OSError) -> None:
        inputs.problems.append(Problem(str(error.filename), None, error.strerror or str(error)))

    links = []
    for name, folders, files in os.walk(top, onerror=report):
        folder = Path(name)
        if (inode := _inode(folder)) in seen:
            folders.clear()
            continue
        seen.add(inode)
        if _CHART in files:
            is_library = read_config(folder / _CHART).get("type") == "library"
            (inputs.libraries if is_library else inputs.charts).append(folder)
            folders.clear()
            files = [each for each in files if _HELMFILE.fullmatch(each)]
        folders[:] = sorted(
            each for each in folders if _is_entered(each) and not inputs.is_excluded(folder / each)
        )
        links += [folder / each for each in folders if (folder / each).is_symlink()]
        for path in (folder / file for file in sorted(files)):
            found = _list_for(path, inputs)
            if found is not None and path.is_file() and not inputs.is_excluded(path):
                found.append(path)
    return links


def _list_for(file: Path, inputs: Inputs) -> list[Path] | None:
    if file.name in KUSTOMIZATIONS:
        return inputs.kustomizations
    if _is_helmfile(file):
        return inputs.helmfiles
    return inputs.found if file.suffix.lower() in _SUFFIXES else None


def _is_helmfile(file: Path) -> bool:
    """Return whether a file is named like a helmfile, and lists releases or other helmfiles."""
    if "helmfile" not in str(file):
        return False
    is_in_folder = file.parent.name in ("helmfile.d", "helmfile")
    is_in_folder = is_in_folder and file.suffix in (".yaml", ".yml", ".gotmpl")
    if not (is_in_folder or _HELMFILE.fullmatch(file.name)):
        return False
    try:
        with file.open("rb") as stream:
            start = stream.read(1 << 20)
    except OSError:
        return False  # The error is reported when it is read as a manifest.
    # A byte order mark and NULs are passed over, so that a file in UTF-16 is reported.
    keys = rb"(?m)^[\x80-\xff]*(?:releases|helmfiles|bases):"
    return re.search(keys, start.replace(b"\0", b"")) is not None


def _is_entered(folder: str) -> bool:
    is_left_out = folder.startswith((".", "bazel-")) or folder in _NEVER_ENTERED
    return folder in _HIDDEN_BUT_ENTERED or not is_left_out


def read_config(path: Path) -> dict[str, Data]:
    """Return the fields of a Chart.yaml or kustomization file, or `{}` if it cannot be read.

    Reporting a broken file is left to Helm or kustomize.
    """
    try:
        with path.open("rb") as file:
            data = parse(decode_source(path.name, read_bytes(file)).text)
    except (OSError, LameduckError, ParseError):
        return {}
    return data if isinstance(data, dict) else {}


def _paths_in(kustomization: Path, data: Data) -> Iterator[Path]:
    """Yield every string in a kustomization's data as a path, resolved from the file's folder.

    Most fields may name a file or a base, so some of the results will not be real paths.
    """
    if isinstance(data, dict):
        data = [value for key, value in data.items() if key not in _NEVER_PATHS]
    if isinstance(data, list):
        for each in data:
            yield from _paths_in(kustomization, each)
    elif isinstance(data, str) and data and data.isprintable() and len(data) < 256:
        # A generator names its files as `key=path`.
        part = Path(os.path.realpath(kustomization.parent / data.rpartition("=")[2]))
        if part != kustomization.parent.resolve():
            yield part


def _unique(paths: Iterable[Path], taken: Iterable[Path] = ()) -> list[Path]:
    first: dict[object, Path | None] = dict.fromkeys(map(_inode, taken))
    for path in paths:
        first.setdefault(_inode(path), path)
    return [path for path in first.values() if path]


def _inode(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
