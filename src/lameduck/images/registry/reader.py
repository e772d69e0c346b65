"""Find an image's configuration and layers in its registry."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from lameduck.engines.oci.images import ImageConfig, RuntimeSettings
from lameduck.images.files import ImageFiles
from lameduck.images.reference import ImageReference
from lameduck.images.registry.crane import RegistryUnreachableError, download
from lameduck.images.registry.layers import LayeredFileSystem, LayerStore
from lameduck.model.errors import LameduckError

_MAX_DOCUMENT_SIZE = 4 << 20
_MAX_IMAGE_SIZE = 4 << 30
_MAX_LAYERS = 256
_MAX_NESTED_INDEXES = 4
_DOCUMENT_TIMEOUT, _LAYER_TIMEOUT = 120, 900
_PARALLEL_DOWNLOADS = 4

T = TypeVar("T")


class _OciPlatform(Struct):
    os: str = ""
    architecture: str = ""


class _OciDescriptor(Struct):
    digest: Annotated[str, Meta(pattern=r"^sha(256|512):[0-9a-f]+\Z")]
    size: Annotated[int, Meta(ge=0)]
    platform: _OciPlatform = msgspec.field(default_factory=_OciPlatform)


class _OciManifest(Struct):
    """An image's manifest, or an index, which lists the `manifests` of its platforms."""

    config: _OciDescriptor | None = None
    layers: list[_OciDescriptor] | None = None
    manifests: list[_OciDescriptor] | None = None


class _OciConfig(Struct):
    rootfs: dict[str, object]
    os: str = ""
    config: RuntimeSettings | None = None


class RegistryReader:
    """Reads images from their registries. A layer that several images share is downloaded once."""

    def __init__(self, store: LayerStore) -> None:
        self._store = store
        self._layers: dict[str, int] = {}
        self._unreachable: dict[str, RegistryUnreachableError] = {}

    def files(self, reference: str) -> ImageFiles:
        """Return the configuration and files of an image, or raise `LameduckError`.

        Of an image for several platforms, read linux/amd64, or else the first that is for Linux. An
        image of over 4 GiB or 256 layers is refused.
        """
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,500}", reference):
            raise LameduckError("that is not the name of an image")
        name = ImageReference.parse(reference)
        if name.registry in self._unreachable:
            raise self._unreachable[name.registry]
        try:
            manifest = _document("manifest", reference, _OciManifest)
        except RegistryUnreachableError as error:
            self._unreachable[name.registry] = error
            raise
        # An index may list another: https://github.com/opencontainers/image-spec/blob/main/image-index.md
        for _ in range(_MAX_NESTED_INDEXES):
            if manifest.manifests is None:
                break
            chosen = _for_linux(manifest.manifests)
            manifest = _document("manifest", f"{name.repository}@{chosen.digest}", _OciManifest)
        if manifest.config is None:
            raise LameduckError("its manifest is not that of a container image")
        digest = manifest.config.digest
        found = _document("blob", f"{name.repository}@{digest}", _OciConfig)
        if found.os not in ("linux", ""):
            raise LameduckError("it is not an image for Linux")
        config = ImageConfig.of(digest, found.config or RuntimeSettings())
        return ImageFiles(config, self._file_system(name.repository, manifest.layers or []))

    def _file_system(self, repository: str, layers: list[_OciDescriptor]) -> LayeredFileSystem:
        if len(layers) > _MAX_LAYERS or sum(each.size for each in layers) > _MAX_IMAGE_SIZE:
            raise LameduckError(
                f"it is over the limit of {_MAX_IMAGE_SIZE >> 30} GiB in {_MAX_LAYERS} layers"
            )
        digests = [each.digest for each in layers]
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(partial(self._download, repository), {*digests} - {*self._layers}))
        return LayeredFileSystem(self._store, [self._layers[each] for each in digests])

    def _download(self, repository: str, digest: str) -> None:
        with download("blob", f"{repository}@{digest}", _LAYER_TIMEOUT) as content:
            layer = self._store.add(content)
        self._layers[digest] = layer


def _for_linux(manifests: list[_OciDescriptor]) -> _OciDescriptor:
    # The attestations that BuildKit lists beside the images have the platform unknown/unknown.
    linux = [each for each in manifests if each.platform.os in ("linux", "")]
    if not linux:
        raise LameduckError("it is not an image for Linux")
    return next((each for each in linux if each.platform.architecture == "amd64"), linux[0])


def _document(kind: str, reference: str, schema: type[T]) -> T:
    with download(kind, reference, _DOCUMENT_TIMEOUT) as content:
        data = content.read(_MAX_DOCUMENT_SIZE + 1)
        if len(data) > _MAX_DOCUMENT_SIZE:
            raise LameduckError(f"its manifest or config is over {_MAX_DOCUMENT_SIZE >> 20} MiB")
    try:
        return msgspec.json.decode(data, type=schema)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise LameduckError("its manifest is not that of a container image") from error
