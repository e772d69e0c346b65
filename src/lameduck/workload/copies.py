"""Keep environments, such as dev and prod, apart when the files define an object several times.

Files do not say which cluster they are for, so a reference is taken to mean the copy in the nearest
file. The same file is nearest, then one in the same folder, then the one with the longest shared
path. Similar file names break a tie.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath

from lameduck.manifests.fields import Manifest
from lameduck.manifests.source import Source

Nearness = tuple[int, ...]
Identity = tuple[str, str, str]
Link = tuple[Manifest, Manifest]


def identity(manifest: Manifest) -> Identity:
    """Return the kind, namespace and name of the manifest's object."""
    return manifest.ref.kind, manifest.namespace, manifest.ref.name


def nearness(one: Manifest, other: Manifest) -> Nearness:
    """Return a sort key that is greater the closer two manifests' file paths are to each other.

    The same file ranks highest, and then the same folder. After that, paths rank by the number of
    leading folders that they share, and then by that of shared words, such as `prod`.
    """
    first, second = one.document.source, other.document.source
    if first is second:
        return (1,)
    (folders, words), (other_folders, other_words) = _parts(first.name), _parts(second.name)
    pairs = zip(folders, other_folders, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return 0, folders == other_folders, shared, len(words & other_words)


@lru_cache(maxsize=65536)
def _parts(name: str) -> tuple[tuple[str, ...], frozenset[str]]:
    path = PurePosixPath(name)
    words = re.findall("[a-z0-9]+", str(path.with_name(path.stem)).lower())
    return path.parent.parts, frozenset(words)


class Copies:
    """An index of Kubernetes objects by kind, namespace and name.

    Several files can define the same object, such as for dev and prod. A lookup then prefers the
    definition whose file path is closest to that of the manifest which refers to the object.
    """

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._by_identity: dict[Identity, list[Manifest]] = defaultdict(list)
        self._by_place: dict[Identity, dict[object, list[Manifest]]] = {}
        self._nearest: dict[tuple[Identity, Source], dict[Manifest, None]] = {}
        for manifest in manifests:
            self._by_identity[identity(manifest)].append(manifest)

    def named(self, kind: str, namespace: str, name: str, user: Manifest) -> list[Manifest]:
        """Return the definitions of the object with this kind, namespace and name.

        `user` is the manifest that refers to the object. Only definitions whose file paths suggest
        the same environment as `user`, such as dev or prod, are returned.
        """
        copies = self._nearest_copies((kind, namespace, name), user)
        return [copy for copy in copies if self.is_nearest_copy(user, copy)]

    def is_nearest_copy(self, copy: Manifest, other: Manifest) -> bool:
        """Return whether `copy` is the definition of its object whose file is nearest to `other`.

        Several files can define one object, such as for dev and prod. They are compared by how
        close their paths are to that of the manifest `other`, and a tie counts as nearest.
        """
        return copy in self._nearest_copies(identity(copy), other)

    def belong_together(self, one: Manifest, other: Manifest) -> bool:
        """Return whether two manifests seem to be for the same environment, such as dev or prod.

        This is judged by file paths. For example, `dev/pdb.yaml` and `prod/web.yaml` do not belong
        together if `dev/web.yaml` defines the same workload, or `prod/pdb.yaml` the same PDB.
        """
        return self.is_nearest_copy(one, other) and self.is_nearest_copy(other, one)

    def _nearest_copies(self, key: Identity, other: Manifest) -> Collection[Manifest]:
        copies, source = self._by_identity.get(key, ()), other.document.source
        if len(copies) < 2:
            return copies
        if (key, source) not in self._nearest:
            # Only the copies in the closest place are measured, since there may be thousands.
            by_place = self._places_of(key)
            close = next(by_place[place] for place in _places(source) if place in by_place)
            measured = {copy: nearness(copy, other) for copy in close}
            best = max(measured.values())
            self._nearest[key, source] = {c: None for c, near in measured.items() if near == best}
        return self._nearest[key, source]

    def _places_of(self, key: Identity) -> dict[object, list[Manifest]]:
        if key not in self._by_place:
            self._by_place[key] = defaultdict(list)
            for copy in self._by_identity[key]:
                for place in _places(copy.document.source):
                    self._by_place[key][place].append(copy)
        return self._by_place[key]


def _places(source: Source) -> Iterator[object]:
    """Yield ever wider places that hold a file: itself, its folder, and each tree around it."""
    folders = _parts(source.name)[0]
    yield source
    yield "folder", folders
    yield from (("tree", folders[:depth]) for depth in range(len(folders), -1, -1))


def nearest_links(links: Sequence[Link]) -> list[Link]:
    """Keep only the pairs of manifests that seem, from their file paths, to share an environment.

    Each link is a pair, such as a PDB and a workload that it selects. Each manifest keeps its pairs
    with the nearest files. So the pair of `dev/pdb.yaml` and `prod/web.yaml` is dropped if each is
    also paired with a file in its own folder.
    """
    if len({end for link in links for end in link}) == 2 * len(links):
        return list(links)  # No manifest has two links to choose between.
    best: dict[Manifest, Nearness] = {}
    measured = [(link, nearness(*link)[:3]) for link in links]
    for link, near in measured:
        for end in link:
            best[end] = max(best.get(end, near), near)
    return [link for link, near in measured if near in (best[link[0]], best[link[1]])]
