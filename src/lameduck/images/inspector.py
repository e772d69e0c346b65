"""Describe a container image by reading it, through Docker or Podman or from its registry."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from lameduck.engines.oci.engine import Engine, engine_named
from lameduck.engines.oci.images import EngineFileSystem, image_config
from lameduck.images.description import SHELLS, Image, image_named
from lameduck.images.files import ImageFiles
from lameduck.manifests.source import Problem
from lameduck.model.errors import LameduckError


@contextlib.contextmanager
def image_inspector(engine: str | None) -> Iterator["ImageInspector"]:
    """Yield an object that pulls images and describes their configuration and files.

    `engine` is "docker" or "podman". Raise `LameduckError` if that engine cannot be used. With
    None, try both, and if neither can be used, read the images from their registries.
    """
    with contextlib.ExitStack() as stack:
        read: Callable[[str], ImageFiles]
        try:
            read = partial(files_in_engine, stack.enter_context(engine_named(engine)))
        except LameduckError:
            if engine:
                raise
            # A rehearsal imports this module too, and needs neither SQLite nor zstd.
            from lameduck.images.registry.layers import LayerStore
            from lameduck.images.registry.reader import RegistryReader

            read = RegistryReader(stack.enter_context(contextlib.closing(LayerStore()))).files
        yield ImageInspector(read)


def files_in_engine(engine: Engine, reference: str) -> ImageFiles:
    """Return an image's configuration and files from Docker or Podman, pulling it if need be."""
    config = image_config(engine, reference, may_pull=True)
    return ImageFiles(config, EngineFileSystem(engine, config))


class ImageInspector:
    """Reads each image once with the function `read`, and lists any failures in `problems`."""

    def __init__(self, read: Callable[[str], ImageFiles]) -> None:
        self._read = read
        self._images: dict[str, Image] = {}
        self.problems: list[Problem] = []

    def image(self, reference: str) -> Image:
        """Return a description of the image with this name, made by inspecting the image.

        If the image cannot be pulled or read, the description has only what its name implies.
        """
        if reference not in self._images:
            try:
                self._images[reference] = self._inspected(reference)
            except LameduckError as error:
                self._images[reference] = image_named(reference)
                self.problems.append(Problem(reference, None, f"not inspected: {error.message}"))
        return self._images[reference]

    def _inspected(self, reference: str) -> Image:
        files = self._read(reference)
        sh = files.program("sh", None, "")
        return replace(
            image_named(reference),
            stop_signal=files.config.stop_signal,
            sh=SHELLS.get((sh or "").rpartition("/")[2]),
            has_no_shell=files.program("sleep", None, "") is None,
            has_no_bash=files.program("bash", None, "") is None,
            contents=files,
        )
