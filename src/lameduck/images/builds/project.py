"""Find a repository's top folder, its Dockerfiles, and the names by which it calls itself."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from lameduck.images.builds.build import RepositoryBuild, comparable, is_dockerfile
from lameduck.images.builds.commands import builds_in
from lameduck.images.builds.declarations import reader_of
from lameduck.images.repository_files import is_file, normalised, text_or_nothing
from lameduck.manifests.paths import is_inside, repository_bounds
from lameduck.model.errors import LameduckError

_NOT_ENTERED = re.compile(
    r"\.(?!docker$).*|bazel-.*|node_modules|site-packages|vendor|third[_-]party|venv|__pycache__"
    r"|target|tests?|testdata|e2e|fixtures"
)
_TOP_FOLDER_HAS = (".git", ".github", ".gitignore", "Dockerfile")
_MOST_FOLDERS = 20_000
_MOST_FILES_SEARCHED = 2000
_OWN_NAMES = {
    "go.mod": r"(?m)^module\s+(\S+?)(?:/v[0-9]+)?\s*$",
    "package.json": r'(?m)^\{?[ \t]{0,4}"name"\s*:\s*"([^"]+)"',
    "pyproject.toml": r"""(?m)^\[(?:project|tool\.poetry)\][^[]*?^name\s*=\s*["']([^"']+)""",
    "setup.py": r"""\bname\s*=\s*["']([^"']+)""",
    "Cargo.toml": r'(?m)^\[package\][^[]*?^name\s*=\s*"([^"]+)',
    "composer.json": r'(?m)^[ \t]{0,4}"name"\s*:\s*"([^"]+)"',
    # Only the owner and the name are taken from the address, which may also hold a credential.
    ".git/config": r"(?m)^[ \t]*url\s*=\s*\S*[:/]([\w.-]+/[\w.-]+?)(?:\.git)?\s*$",
}
_BUILD_SCRIPTS = (
    ".github/workflows/*.y*ml .gitlab-ci.yml .circleci/config.yml .travis.yml .drone.yml "
    ".goreleaser.y*ml cloudbuild*.y*ml azure-pipelines.yml Jenkinsfile Makefile Tiltfile "
    "[Jj]ustfile Taskfile.y*ml *build*.sh */*build*.sh *deploy*.sh */*deploy*.sh *release*.sh "
    "*/*release*.sh"
)
_IMAGE_FIELD = r"""(?m)\b(?:image|repository)"?: *["']?([\w][\w./:@-]*)["']?(?:[ ,}]|\r?$)"""


class Project:
    """The files of the repository at `top`, as far as they say which images it builds.

    A Dockerfile or build file is ignored if `is_excluded` is true of it or of a folder above it.
    """

    def __init__(self, top: Path, is_excluded: Callable[[Path], bool] = lambda _: False) -> None:
        self.top = top
        self._is_excluded = is_excluded

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """The folder and name of each file in the repository's first 20,000 folders.

        Hidden folders other than `.docker` are skipped, as are tests, dependencies and build
        output.
        """
        found: list[tuple[str, str]] = []
        for folder, folders, files in islice(os.walk(self.top), _MOST_FOLDERS):
            folders[:] = sorted(each for each in folders if not _NOT_ENTERED.fullmatch(each))
            found += ((folder, name) for name in sorted(files))
        return found

    @cached_property
    def dockerfiles(self) -> list[Path]:
        """The paths of the repository's Dockerfiles, less those that the user excludes."""
        likely = ((folder, name) for folder, name in self.files if "erfile" in name.lower())
        paths = (Path(folder, name) for folder, name in likely if is_dockerfile(name))
        return list(filter(self._is_included, paths))

    def builds(self) -> Iterator[RepositoryBuild]:
        """Yield the builds that the repository declares, and then one for each Dockerfile.

        A file of Skaffold, Compose or bake that cannot be read is passed over, and so is a build
        whose Dockerfile or context is outside the repository.
        """
        for folder, name in self.files:
            if (read := reader_of(name)) and self._is_included(Path(folder, name)):
                with contextlib.suppress(LameduckError):
                    yield from filter(self._is_own, read(Path(folder, name)))
        yield from map(RepositoryBuild, self.dockerfiles)

    @cached_property
    def names(self) -> set[str]:
        """The names that the repository goes by, in lower case and with `-` between words.

        They come from its folder, its Git remotes, files such as package.json, and the title of its
        README.
        """
        readme = text_or_nothing(self.top / "README.md") or text_or_nothing(self.top / "README.rst")
        title = re.findall(r"(?m)^# +([\w .-]+)$|^([\w .-]+)\n===", readme[:2000])[:1]
        names = (self.top.resolve().name, *package_names(self.top), *map("".join, title))
        return {comparable(each.rpartition("/")[2]) for each in names}

    @cached_property
    def owners(self) -> set[str]:
        """The organisations that the repository's Git remotes and package names belong to."""
        return {comparable(each.split("/")[-2]) for each in package_names(self.top) if "/" in each}

    @cached_property
    def build_scripts(self) -> str:
        """The text of the CI workflows and Makefiles that build images, in lower case.

        It may hold credentials, so it must not be shown.
        """
        texts = (text_or_nothing(each).lower() for each in self._scripts)
        builds = r"(?:docker|podman|buildx|buildah)\W+(?:build|bud|push)|kaniko|dockerfile"
        return "\n".join(text for text in texts if re.search(builds, text))

    @cached_property
    def references(self) -> set[str]:
        """The image names that the repository's YAML files give under `image` or `repository` keys.

        The first 2,000 YAML files are searched, even those that the user did not ask to check.
        Templated values and URLs are skipped.
        """
        paths = (Path(*each) for each in self.files if each[1].endswith((".yaml", ".yml")))
        texts = map(text_or_nothing, islice(paths, _MOST_FILES_SEARCHED))
        return {
            each for text in texts for each in re.findall(_IMAGE_FIELD, text) if "//" not in each
        }

    @cached_property
    def scripted_builds(self) -> list[RepositoryBuild]:
        """The builds that `docker build` commands make in CI workflows, Makefiles and scripts.

        A build is left out if its Dockerfile is not in the repository, or the user excludes it.
        """
        found = (each for script in self._scripts for each in builds_in(script, self.top))
        return [
            each for each in found if each.dockerfile in self.dockerfiles and self._is_own(each)
        ]

    @cached_property
    def _scripts(self) -> list[Path]:
        paths = (path for glob in _BUILD_SCRIPTS.split() for path in sorted(self.top.glob(glob)))
        return list(islice(paths, _MOST_FILES_SEARCHED))

    def _is_included(self, path: Path) -> bool:
        is_excluded = any(map(self._is_excluded, (path, *path.parents[:-1])))
        return is_file(path) and self._holds(path) and not is_excluded

    def _is_own(self, build: RepositoryBuild) -> bool:
        return all(self._holds(each) for each in (build.dockerfile, build.context) if each)

    def _holds(self, path: Path) -> bool:
        """Return whether a path is in the repository. One outside must not be quoted or edited."""
        return any(is_inside(path, each) for each in self._bounds)

    @cached_property
    def _bounds(self) -> list[Path]:
        return repository_bounds(self.top)


def package_names(folder: Path) -> Iterator[str]:
    """Yield the names that a folder's go.mod, package.json and the like give to its project.

    The `owner/name` of a Git remote counts as one. At most three come from each file.
    """
    for file, pattern in _OWN_NAMES.items():
        yield from re.findall(pattern, text_or_nothing(folder / file))[:3]


def tops_around(path: Path) -> list[Path]:
    """Return the folders that may be the root of the repository that holds `path`, likeliest first.

    Usually the only one is the root of the Git work tree. There may be several if `path` is in the
    current folder, and that is not a work tree's root: the folder of `path`, the current folder,
    and the root of any work tree around it. Any other path outside Git gives its own folder.
    """
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100
    here = Path.cwd()
    git = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if git and not (folder.is_relative_to(here) and git in here.parents):
        tops = [git]
    elif not folder.is_relative_to(here):
        tops = [folder]
    elif any((here / each).exists() for each in _TOP_FOLDER_HAS):
        tops = [here, *filter(None, [git])]
    else:
        tops = [folder, here, *filter(None, [git])]
    shown = (each if path.is_absolute() else Path(os.path.relpath(each)) for each in tops)
    return list(dict.fromkeys(map(normalised, shown)))
