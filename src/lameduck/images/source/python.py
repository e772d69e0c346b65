"""Follow a Python program through its own modules, to see whether any installs a handler."""

import posixpath
import re
import sys
from collections.abc import Iterator

from msgspec import Struct

from lameduck.images.dockerfile.layers import FileTree, absolute, matching_paths
from lameduck.images.repository_files import RepositoryFile
from lameduck.images.source.program import (
    MOST_FILES,
    MissingHandler,
    StartedProgram,
    UnsureError,
    file_in,
    files_below,
)
from lameduck.images.source.python_module import ANY_SIGNAL, read_module

_INTERPRETER = r"(?:python|pypy)[0-9.]*t?"
_MAY_HANDLE_SIGNALS = (
    "uvicorn gunicorn hypercorn granian daphne sanic quart robyn twisted scrapy kopf faust "
    "faststream dramatiq arq taskiq saq procrastinate nameko cherrypy aiorun aiomisc aioservice "
    "cotyledon oslo_service daemon daemonize telegram aiogram pyrogram hikari discord streamlit "
    "gradio nicegui chainlit locust ray prefect dagster airflow luigi vllm sglang mode "
    "lightning pytorch_lightning ddtrace jupyterhub jupyter_server notebook connexion "
    "functions_framework livekit pid rclpy rospy pygame quixstreams bytewax tomodachi lameduck"
)
_INSTALL_NO_HANDLER = (
    "requests urllib3 httpx aiohttp yaml ruamel toml dateutil pytz six click typer docopt dotenv "
    "jinja2 pydantic pydantic_settings attr attrs structlog loguru pythonjsonlogger logfmter tqdm "
    "tenacity backoff retrying schedule apscheduler croniter watchdog psutil kubernetes pykube "
    "kubernetes_asyncio docker boto3 botocore google azure grpc grpc_health prometheus_client "
    "opentelemetry sentry_sdk redis pika kafka confluent_kafka aiokafka aio_pika nats paho "
    "psycopg psycopg2 pymysql pymongo sqlalchemy elasticsearch numpy pandas cryptography jwt "
    "flask flask_cors werkzeug bottle waitress tornado gevent websockets slack_sdk"
)
_SERVE_WITH_NO_HANDLER = ("flask", "bottle", "waitress", "tornado", "asyncio")
_SOUNDS_LIKE_A_HANDLER = r"signal|sigterm|graceful|shutdown|lifecycle|exit"


class _SourceFolder(Struct, frozen=True):
    """A folder of the container, or of the build context, from which modules are imported."""

    tree: FileTree
    path: str

    def modules(self, dotted: str) -> Iterator[tuple["_SourceFolder", RepositoryFile]]:
        """Yield the files that importing a dotted name runs, each after the folder that has it."""
        folder = self.path
        for part in filter(None, dotted.split(".")):
            if file := file_in(self.tree, absolute(f"{part}.py", folder)):
                yield _SourceFolder(self.tree, folder), file
            folder = absolute(part, folder)
            if file := file_in(self.tree, absolute("__init__.py", folder)):
                yield _SourceFolder(self.tree, folder), file


_Modules = list[tuple[_SourceFolder, RepositoryFile]]


def missing_handler(program: StartedProgram) -> MissingHandler | None:
    """Return a finding if a Python program's source has no handler for its stop signal.

    Return None if the program is not Python, or its source is not found. Raise `UnsureError` if it
    has or may have a handler, as when it uses an unknown framework, or when the signal is SIGINT,
    which Python itself handles.
    """
    roots = _import_roots(program)
    pending = _main_modules(program, roots)
    if not pending:
        return None
    variables = program.variables
    has_reloader = variables.get("FLASK_DEBUG", "0").lower() not in ("0", "false", "no", "")
    if program.signal == "SIGINT" or has_reloader or variables.get("FLASK_ENV") == "development":
        raise UnsureError
    main = pending[-1][1]
    files, packages = _follow_imports(pending, roots, program.signal)
    modules = [read_module(each) for each in files]
    if any(each.imports_by_name for each in modules) or "django" in packages:
        _refuse_any_handler(roots, program.signal)
    unknown = packages - sys.stdlib_module_names - set(_INSTALL_NO_HANDLER.split())
    started = {name for each in modules for name in each.started}
    runs = {each.packages[name] for each in modules for name in started & each.packages.keys()}
    has_main_loop = any(each.has_main_loop for each in modules)
    has_main_loop |= not runs.isdisjoint(_SERVE_WITH_NO_HANDLER)
    is_doubtful = any(re.search(_SOUNDS_LIKE_A_HANDLER, each) for each in unknown)
    if is_doubtful or unknown & {*_MAY_HANDLE_SIGNALS.split(), *runs}:
        raise UnsureError
    if unknown and not has_main_loop:
        raise UnsureError  # The main loop may be that of a framework which is not known.
    return MissingHandler("Python", main.name, len(files))


def sleeps_on_its_signal(program: StartedProgram) -> bool:
    """Return whether a Python program's handler for its stop signal sleeps before shutting down.

    Such a handler delays the shutdown, as a preStop sleep would. Imported modules are not read.
    Raise `UnsureError` if the source mentions signals and cannot be parsed.
    """
    modules = _main_modules(program, _import_roots(program))
    return any(program.signal in read_module(file).delays for _, file in modules)


def _follow_imports(
    pending: _Modules, roots: list[_SourceFolder], signal: str
) -> tuple[set[RepositoryFile], set[str]]:
    """Return the program's own files, and the other top-level packages that they import."""
    files: set[RepositoryFile] = set()
    packages: set[str] = set()
    seen: set[tuple[_SourceFolder | None, str]] = set()
    while pending:
        folder, file = pending.pop()
        if file in files:
            continue
        files.add(file)
        module = read_module(file)
        if len(files) > MOST_FILES or module.handles & {signal, ANY_SIGNAL}:
            raise UnsureError
        for dots, name in module.imports:
            above = _SourceFolder(folder.tree, absolute("../" * (dots - 1), folder.path))
            if (above if dots else None, name) in seen:
                continue
            seen.add((above if dots else None, name))
            found = (list(each.modules(name)) for each in ([above] if dots else roots))
            if own := next(filter(None, found), None):
                pending += own
            elif not dots:
                packages.add(name.partition(".")[0])
    return files, packages


def _refuse_any_handler(roots: list[_SourceFolder], signal: str) -> None:
    for root in roots:
        for file in files_below(root.tree, root.path, (".py",)):
            is_likely = signal in file.text or "signal" in file.text
            if is_likely and read_module(file).handles & {signal, ANY_SIGNAL}:
                raise UnsureError


def _import_roots(program: StartedProgram) -> list[_SourceFolder]:
    """Return where the program's own modules may be: in the container, or else in the project."""
    paths = [program.folder, *filter(None, program.variables.get("PYTHONPATH", "").split(":"))]
    roots = [_SourceFolder(program.files, absolute(each, program.folder)) for each in paths]
    if build := program.build:
        # pip may have installed the project, from the context or from a wheel.
        roots += [_SourceFolder(build.project, each) for each in build.project_folders]
        roots += [_SourceFolder(build.project, absolute("src", f)) for f in build.project_folders]
    return list(dict.fromkeys(roots))


def _main_modules(program: StartedProgram, roots: list[_SourceFolder]) -> _Modules:
    """Return the modules that the command line runs, with the main one last.

    The folder of a script is put first in `roots`, as Python puts it first in `sys.path`.
    """
    first, *rest = program.argv
    if not re.fullmatch(_INTERPRETER, posixpath.basename(first)):
        path = program.executable
        script = program.file(path) if path else None
        if path and script and re.match(r"#!.*\bpython", script.text):
            return _script(program, path, roots)
        return [] if script else _console_script(posixpath.basename(first), roots)
    words = iter(rest)
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif re.fullmatch(r"-[a-zA-Z]*c", word):
            return [(roots[0], RepositoryFile("the command's own code", next(words, "")))]
        elif found := re.fullmatch(r"-[uBOEIsSb]*m(.*)", word):
            return _module(f"{found[1] or next(words, '')}.__main__", roots)
        elif not word.startswith("-"):
            path = absolute(word, program.folder)
            if word.endswith("manage.py"):
                return _django_command(program, posixpath.dirname(path), next(words, ""), roots)
            return _script(program, path, roots)
    return []


def _script(program: StartedProgram, path: str, roots: list[_SourceFolder]) -> _Modules:
    for each in (path, f"{path}/__main__.py"):
        if file := program.file(each):
            roots.insert(0, _SourceFolder(program.files, posixpath.dirname(each)))
            return [(roots[0], file)]
    return []


def _django_command(
    program: StartedProgram, folder: str, name: str, roots: list[_SourceFolder]
) -> _Modules:
    """Return the modules of the project's own command that `manage.py NAME` in `folder` runs."""
    roots.insert(0, _SourceFolder(program.files, folder))
    for apps in ("*", "*/*") if name.isidentifier() else ():
        glob = f"{apps}/management/commands/{name}.py"
        for path in filter(program.file, matching_paths(program.files, absolute(glob, folder))):
            dotted = posixpath.relpath(path, folder).removesuffix(".py").replace("/", ".")
            return _module(dotted, roots)
    return []


def _module(dotted: str, roots: list[_SourceFolder]) -> _Modules:
    """Return the files that importing a dotted name runs, if the last of its modules is found."""
    last = dotted.removesuffix(".__main__").rpartition(".")[2]
    endings = (
        f"{last}.py",
        f"{last}/__main__.py" if "__main__" in dotted else f"{last}/__init__.py",
    )
    for root in roots:
        found = list(root.modules(dotted))
        if found and f"{found[-1][0].path}/{posixpath.basename(found[-1][1].name)}".endswith(
            endings
        ):
            return found
    return []


def _console_script(name: str, roots: list[_SourceFolder]) -> _Modules:
    """Return the modules of a command that pyproject.toml, setup.py or setup.cfg declares."""
    declared = rf"""(?<![\w.-]){re.escape(name)}["']? *= *["']?([\w.]+):[\w.]+"""
    for root in roots:
        for each in ("pyproject.toml", "setup.py", "setup.cfg"):
            file = file_in(root.tree, absolute(each, root.path))
            if file and (found := re.search(declared, file.text)):
                return _module(found[1], roots)
    return []
