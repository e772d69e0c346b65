"""Generate the Applications of an Argo CD ApplicationSet, where no cluster or service is needed.

https://argo-cd.readthedocs.io/en/stable/operator-manual/applicationset/Generators/
https://github.com/argoproj/argo-cd/tree/master/applicationset/generators
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from lameduck.manifests.fields import Field, Manifest, field_over
from lameduck.manifests.loading import load_objects
from lameduck.manifests.paths import is_glob, is_inside, paths_matching
from lameduck.manifests.releases import go_templates
from lameduck.manifests.releases.declarations import Resolver, file_of
from lameduck.manifests.releases.release import NotRenderedError
from lameduck.manifests.releases.repositories import MissingPathError
from lameduck.manifests.releases.values import load_yaml, merged, read_text
from lameduck.manifests.source import Origin
from lameduck.model.errors import LameduckError

Parameters = dict[str, Any]

_MOST_APPLICATIONS = 5000


class ApplicationSet:
    """Expands an Argo CD ApplicationSet's list, Git and matrix generators into Applications.

    `root` is the whole object, with its numbers and booleans kept as such. `resolver` finds the
    repositories that its Git generators name.
    """

    def __init__(self, root: Field, resolver: Resolver) -> None:
        self._resolver = resolver
        self._file = file_of(root.manifest)
        self._spec = root["spec"]
        self._is_go_template = self._spec["goTemplate"].flag()
        self.generators = list(self._spec["generators"])

    def applications(self, generator: Field) -> list[Manifest]:
        """Return the Applications that one of the set's generators makes.

        Raise `NotRenderedError` unless it is a list or a Git generator, or a matrix of those.
        """
        template: Any = self._spec["template"].value or {}
        for name in generator.names():
            template = merged(template, _without_empty(generator[name]["template"].value or {}))
        every = self._parameters(generator)
        fields = [template, self._spec["templatePatch"].text()]
        kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        objects = [
            merged(merged(application, load_yaml(patch) or {}), kind)
            for application, patch in self._expanded(fields, every)
        ]
        (manifests,) = load_objects(self._file, Origin.CLUSTER, objects).values()
        return manifests

    def _parameters(self, generator: Field) -> list[Parameters]:
        if generator["list"]:
            elements = generator["list"]["elements"].value or []
            more = load_yaml(generator["list"]["elementsYaml"].text()) or []
            every = [_mapping(each) for part in (elements, more) for each in field_over(part)]
        elif generator["git"]:
            every = list(self._of_git(generator["git"]))
        elif generator["matrix"]:
            every = list(islice(self._of_matrix(generator["matrix"]), _MOST_APPLICATIONS + 1))
        else:
            name = next((each for each in generator.names() if each != "selector"), "empty")
            raise NotRenderedError(f"what its {name} generator makes is not known from files")
        if len(every) > _MOST_APPLICATIONS:
            raise LameduckError(f"it makes more than {_MOST_APPLICATIONS:,} Applications")
        selector = generator["selector"].selector()
        return [each for each in every if selector.matches(dict(_flattened(each)))]

    def _of_matrix(self, matrix: Field) -> Iterator[Parameters]:
        generators = list(matrix["generators"])
        if len(generators) != 2:
            raise LameduckError("a matrix needs exactly two generators")
        outer = self._parameters(generators[0])
        # The second generator may use the parameters of the first.
        for first, inner in zip(outer, self._expanded(generators[1].value, outer), strict=True):
            yield from (merged(second, first) for second in self._parameters(field_over(inner)))

    def _of_git(self, git: Field) -> Iterator[Parameters]:
        entries, wants_folders = list(git["directories"] or git["files"]), bool(git["directories"])
        matches = _is_folder_matched if wants_folders else _is_file_matched
        excluded = [each["path"].text().strip("/") for each in entries if each["exclude"].flag()]
        found: dict[PurePosixPath, Path] = {}
        for glob in (
            each["path"].text().strip("/") for each in entries if not each["exclude"].flag()
        ):
            for name, path in self._paths(git, glob if wants_folders else _at_any_depth(glob)):
                if matches(name, glob) and not any(matches(name, each) for each in excluded):
                    found[name] = path
        for name, path in sorted(found.items()):
            if wants_folders and path.is_dir():
                yield self._with_path(git, {}, name, "")
            elif not wants_folders and path.is_file():
                data = load_yaml(read_text(path)) or {}
                for each in field_over(data if isinstance(data, list) else [data]):
                    yield self._with_path(git, _mapping(each), name.parent, name.name)

    def _paths(self, git: Field, glob: str) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield the name in the repository, and the local path, of each match of a glob."""
        url, revision = git["repoURL"].text(), git["revision"].text()
        try:
            root = self._resolver.repositories.root_of(url, revision, glob, Path(self._file))
        except MissingPathError:
            return  # To Argo CD, a glob that matches nothing is no error.
        for path in paths_matching(root, glob):
            if is_inside(path, root):
                yield PurePosixPath(path.relative_to(root).as_posix()), path

    def _with_path(
        self, git: Field, read: Parameters, folder: PurePosixPath, file: str
    ) -> Parameters:
        """Return a Git generator's parameters for one folder, or for one file in that folder."""
        names = {"basename": folder.name, "filename": file}
        names |= {
            f"{key}Normalized": re.sub(r"[^a-z0-9.-]", "-", name.lower()).strip("-.")
            for key, name in names.items()
        }
        path: Parameters = {"path": {**names, "path": str(folder), "segments": list(folder.parts)}}
        if not self._is_go_template:
            path = {"path": str(folder), **{f"path.{key}": name for key, name in names.items()}}
            path |= {f"path[{number}]": part for number, part in enumerate(folder.parts)}
        prefix = git["pathParamPrefix"].text()
        parameters = read | ({prefix: path} if prefix else path)
        if git["values"]:
            values = {"values": self._expanded(git["values"].value, [parameters])[0]}
            parameters = parameters | values if self._is_go_template else merged(parameters, values)
        return parameters

    def _expanded(self, data: Any, every: list[Parameters]) -> list[Any]:
        """Return a copy of the data for each set of parameters, with its strings expanded."""
        templates: list[str] = []
        go_templates.with_templates_replaced(data, templates.append)
        if not templates:
            return [data] * len(every)
        if self._is_go_template:
            texts = go_templates.expand([(text, each) for each in every for text in templates])
        else:
            texts = [
                _filled_in(text, known)
                for known in (dict(_flattened(each)) for each in every)
                for text in templates
            ]
        remaining = iter(texts)
        return [
            go_templates.with_templates_replaced(data, lambda _: next(remaining)) for _ in every
        ]


def _is_folder_matched(name: PurePosixPath, glob: str) -> bool:
    """Match as Go's `path.Match` does, in which no wildcard crosses a `/`. Skip hidden folders."""
    parts = PurePosixPath(glob).parts
    is_listed = bool(name.parts) and not any(each.startswith(".") for each in name.parts)
    return is_listed and len(parts) == len(name.parts) and all(map(fnmatchcase, name.parts, parts))


def _is_file_matched(name: PurePosixPath, glob: str) -> bool:
    """Match as `git ls-files` does, which is Argo CD's default. A `*` also matches a `/`.

    https://github.com/argoproj/argo-cd/blob/master/util/git/client.go
    """
    return ".git" not in name.parts and fnmatchcase(str(name), str(PurePosixPath(glob)))


def _at_any_depth(glob: str) -> str:
    """Return a glob for the files of the same last name, at any depth below the fixed folders."""
    if not is_glob(glob):
        return glob
    *folders, name = glob.split("/")
    return "/".join([*takewhile(lambda each: not is_glob(each), folders), "**", name])


def _without_empty(data: Any) -> Any:
    """Drop the empty fields of a generator's template, which Argo CD takes from the set's own."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, value in data.items() if (kept := _without_empty(value))}


def _filled_in(text: str, known: dict[str, str]) -> str:
    return re.sub(r"\{\{([^{}]*)\}\}", lambda name: known.get(name[1].strip(), name[0]), text)


def _flattened(data: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _flattened(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, field_over(data).text()


def _mapping(field: Field) -> Parameters:
    return {key: field[key].value for key in field.names()}
