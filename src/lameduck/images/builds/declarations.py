"""Read which image is built from which Dockerfile, in the files of Skaffold, Compose and bake."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lameduck.images.builds.build import RepositoryBuild
from lameduck.images.builds.loose_yaml import mapping, read_mapping, read_mappings, sequence
from lameduck.images.dockerfile.syntax import UNKNOWN, substitute
from lameduck.images.repository_files import normalised, text_of

_OTHER_BUILDERS = ("jib", "jibMaven", "jibGradle", "ko", "buildpacks", "bazel")
_HCL_STRING = r'"((?:\$\{[^{}]*\}|[^"\n])*)"'


def reader_of(name: str) -> Callable[[Path], Iterator[RepositoryBuild]] | None:
    """Return the function that reads the builds in a file of this name, or None if there is none.

    Files of Skaffold, Compose, bake and chartpress have one, but Compose's override files do not.
    """
    if re.fullmatch(r"skaffold(?:[._-][\w.-]+)?\.ya?ml", name):
        return skaffold_builds
    if re.fullmatch(r"(?:docker-)?compose(?:[._-](?!override|windows)[\w.-]+)?\.ya?ml", name):
        return compose_builds
    if name in ("docker-bake.hcl", "docker-bake.json"):
        return bake_builds
    return chartpress_builds if name == "chartpress.yaml" else None


def skaffold_builds(path: Path) -> Iterator[RepositoryBuild]:
    """Yield a build for each artifact of a Skaffold file. Those of its profiles are not read.

    The build has no Dockerfile if its builder uses none. Raise `LameduckError` if the file is
    unreadable or is not valid YAML.
    """
    for config in read_mappings(path):
        for artifact in map(mapping, sequence(mapping(config.get("build")).get("artifacts"))):
            images = (str(artifact.get("image") or ""),)
            custom = mapping(mapping(artifact.get("custom")).get("dependencies"))
            named = mapping(custom.get("dockerfile"))
            how = mapping(artifact.get("docker") or artifact.get("kaniko")) or named
            if any(key in artifact for key in _OTHER_BUILDERS) or (
                "custom" in artifact and not how
            ):
                context = normalised(path.parent / str(artifact.get("context") or "."))
                yield RepositoryBuild(None, context, images)
            elif images[0]:
                file = how.get("dockerfile") or how.get("path")
                fields = {**how, "context": artifact.get("context"), "dockerfile": file}
                yield _build(path.parent, {**fields, "args": how.get("buildArgs")}, images)


def compose_builds(path: Path) -> Iterator[RepositoryBuild]:
    """Yield a build for each service of a Compose file that has one, or raise `LameduckError`."""
    for name, fields in mapping(read_mapping(path).get("services")).items():
        if build := compose_build(str(name), mapping(fields), path.parent):
            yield build


def compose_build(name: str, fields: Mapping[str, Any], folder: Path) -> RepositoryBuild | None:
    """Return how a Compose service's image is built, or None if the service has no `build` key.

    `name` is the service's name, `fields` is its YAML mapping, and `folder` holds the Compose file.
    """
    build = fields.get("build")
    build = {"context": build} if isinstance(build, str) else mapping(build)
    tags = filter(None, [fields.get("image"), *sequence(build.get("tags"))])
    images = tuple(substitute(str(each), {}) for each in tags)
    return _build(folder, build, images, name) if build else None


def bake_builds(path: Path) -> Iterator[RepositoryBuild]:
    """Yield a build for each target of a `docker buildx bake` file that has image tags.

    Functions and matrices are not evaluated. A variable has its default, except in a build
    argument, where its value counts as unknown. Raise `LameduckError` if the file cannot be read.
    """
    data = _hcl_blocks(text_of(path)) if path.suffix == ".hcl" else read_mapping(path)
    variables = mapping(data.get("variable")).items()
    defaults = {name: str(mapping(each).get("default") or "") for name, each in variables}
    targets = mapping(data.get("target"))
    for name in targets:
        fields = {
            key: substitute(value, defaults) if isinstance(value, str) else value
            for key, value in _with_inherited(name, targets).items()
        }
        if images := tuple(
            substitute(str(each), defaults) for each in sequence(fields.get("tags"))
        ):
            yield _build(path.parent, fields, images, str(name))


def _with_inherited(name: str, targets: Mapping[str, Any]) -> dict[str, Any]:
    """Return a bake target's fields, over those of its ancestors. A later parent's field wins.

    `args` are merged by name, and a null one keeps the inherited value, as in `Target.Merge`:
    https://github.com/docker/buildx/blob/master/bake/bake.go
    """
    fields: dict[str, Any] = {}
    arguments: dict[str, Any] = {}
    pending, seen = [name], set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            own = mapping(targets.get(each))
            fields = _without_nulls(own) | fields
            arguments = _without_nulls(mapping(own.get("args"))) | arguments
            pending += map(str, sequence(own.get("inherits")))
    return fields | {"args": arguments}


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def chartpress_builds(path: Path) -> Iterator[RepositoryBuild]:
    """Yield a build for each image in a chartpress.yaml, or raise `LameduckError`."""
    for chart in map(mapping, sequence(read_mapping(path).get("charts"))):
        for name, value in mapping(chart.get("images")).items():
            fields = mapping(value)
            context = normalised(path.parent / str(fields.get("contextPath") or f"images/{name}"))
            file = fields.get("dockerfilePath")
            dockerfile = normalised(path.parent / str(file)) if file else context / "Dockerfile"
            image = fields.get("imageName") or f"{chart.get('imagePrefix') or ''}{name}"
            yield RepositoryBuild(dockerfile, context, (str(image),))


def _build(
    folder: Path, fields: Mapping[str, Any], images: tuple[str, ...], *names: str
) -> RepositoryBuild:
    """Return a build from the keys `context`, `dockerfile`, `target` and `args` in `fields`."""
    context = normalised(folder / substitute(str(fields.get("context") or "."), {}))
    if fields.get("dockerfile_inline") or fields.get("dockerfile-inline"):
        return RepositoryBuild(None, context, images, names)
    file = substitute(str(fields.get("dockerfile") or "Dockerfile"), {})
    arguments = dict(_arguments(fields.get("args")))
    target = substitute(str(fields.get("target") or ""), {})
    return RepositoryBuild(normalised(context / file), context, images, names, target, arguments)


def _arguments(given: object) -> Iterator[tuple[str, str]]:
    """Yield the build arguments in a mapping, or in a list of `NAME=VALUE`, as text.

    A name with no value takes one from the builder's environment, if any, and is left out.
    """
    pairs = (str(each).split("=", 1) for each in sequence(given) if "=" in str(each))
    for name, value in (*pairs, *mapping(given).items()):
        if value is not None:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield str(name), UNKNOWN if "{{" in text else substitute(text, {})


def _hcl_blocks(text: str) -> dict[str, Any]:
    """Return the `target` and `variable` blocks of a bake file, in the shape that JSON gives."""
    data: dict[str, Any] = {"target": {}, "variable": {}}
    code = re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text)
    for block in re.split(r"(?m)^(?=\w+ )", code):
        if not (start := re.match(r'(target|variable) +"?([\w.-]+)"?\s*\{', block)):
            continue
        fields: dict[str, Any] = data[start[1]].setdefault(start[2], {})
        value = (
            rf"(?:{_HCL_STRING}|\[([^\]]{{0,5000}}+)\]|\{{((?:\$\{{[^{{}}]*\}}|[^{{}}])*)\}}|\S+)"
        )
        for found in re.finditer(rf"(?<![\w-])([\w-]+) *= *{value}", block[start.end() :]):
            key, string, items, entries = found.groups()
            if items is not None:
                fields[key] = re.findall(_HCL_STRING, items)
            elif entries is not None:
                fields[key] = dict(_hcl_entries(entries))
            elif not found[0].endswith("null"):
                fields[key] = UNKNOWN if string is None else string
    return data


def _hcl_entries(text: str) -> Iterator[tuple[str, str]]:
    """Yield the entries of an HCL map, less null ones. An expression's value is `UNKNOWN`."""
    for found in re.finditer(rf'\b(\w+)"? *[=:] *(?:{_HCL_STRING}|([^,\n]+))', text):
        name, string, bare = found.groups()
        if string is not None:
            yield name, string
        elif (bare := bare.strip()) != "null":
            yield name, bare if re.fullmatch(r"true|false|\d+", bare) else UNKNOWN
