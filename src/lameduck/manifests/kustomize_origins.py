"""Find the line of a kustomize base or patch from which a field of a built object came."""

from functools import lru_cache

from msgspec.structs import replace

from lameduck.manifests.drafts import Drafts, data_at
from lameduck.manifests.edits import CannotEditError
from lameduck.manifests.excerpts import Excerpt, excerpt_of
from lameduck.manifests.fields import Field
from lameduck.manifests.kustomize_layers import KustomizeTree, Layer
from lameduck.manifests.nodes import FieldPath
from lameduck.manifests.paths import is_downloaded
from lameduck.manifests.source import Source


def excerpt_in_layer(field: Field, offset: int | None) -> Excerpt | None:
    """Return the line of the local base or patch that gives a built object's field its value.

    For a missing field, that is the line of its nearest parent. `offset` is a position in the
    field's text, or None for the field itself. Return None if no such file has the built value, as
    when the base is remote, or the kustomization's `images` or a variable changes the value.
    """
    found = _layer_of(field)
    if not found or is_downloaded(found[0].place.file):
        return None
    (layer, path), drafts = found, _read(field.manifest.document.source)[1]
    built = excerpt_of(field, offset)
    try:
        if layer.is_whole_file:
            source = drafts.source(layer.place.file)
            return replace(built, file=source.name, line=source.line_at(offset or 0))
        document = drafts.document(layer.place)
    except CannotEditError:
        return None
    if document.is_too_large_to_quote:
        return None
    written = replace(field.manifest, document=document, path=(*layer.place.path, *path))
    excerpt = excerpt_of(Field(written, None, "", field.value), offset)
    # A JSON patch does not show that a value is an environment variable's, which must be masked.
    return replace(built, file=excerpt.file, line=excerpt.line) if layer.pointer else excerpt


def _layer_of(field: Field) -> tuple[Layer, FieldPath] | None:
    manifest, path = field.manifest, field.path
    traced = _read(manifest.document.source)[0].trace(manifest)
    layers = traced.layers if traced else []
    found = [(layer, *at) for layer in layers if (at := layer.locate(manifest, path))]
    defining = [(layer, own) for layer, own, depth in found if depth == len(path)]
    if not field:
        # If a layer has the field, then a later one has removed it.
        return max(found, key=lambda each: each[2])[:2] if found and not defining else None
    same = [(layer, own) for layer, own in defining if data_at(layer.data, own) == field.value]
    if same:
        return same[-1]
    # A mapping, such as a container, is merged from all the layers, and the first is its base.
    return defining[0] if defining and isinstance(field.value, dict) else None


@lru_cache(maxsize=64)
def _read(source: Source) -> tuple[KustomizeTree, Drafts]:
    assert source.build is not None
    drafts = Drafts()
    return KustomizeTree(source.build, drafts), drafts
