"""Word which release, environment or overlay a finding is in, and which others repeat it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lameduck.check.report import Diagnostic
from lameduck.manifests.source import Source
from lameduck.output.check.coverage import a_few_of


def where_deployed(diagnostic: Diagnostic, repeats: Sequence[Diagnostic]) -> str:
    """Return sentences that say which release or overlay has a finding, and where else it occurs.

    An example is "In the release web (apps/web.yaml). Also in overlays/prod." The first sentence is
    given only if a file, such as an Argo CD Application, declares the release, or if the release is
    for a named environment, such as "staging". It names the kustomization if the finding points at
    one of its bases or patches. The second names the overlays or releases of `repeats`, which are
    the same finding elsewhere. If neither applies, the result is empty.
    """
    source = diagnostic.source
    others = [each.source for each in repeats]
    release = source.release
    is_in_a_layer = source.build and diagnostic.excerpt.file != source.name
    if not (is_in_a_layer or (release and (release.declared_in or release.environment))):
        return f"Also in {a_few_of(_names_of(others))}." if others else ""
    own, *rest = _names_of([source, *others])
    return f"In {own}." + (f" Also in {a_few_of(rest)}." if rest else "")


def name_of(source: Source) -> str:
    """Return a phrase that tells the user where some manifests came from.

    It is the path of a file, a kustomization or a chart, such as `charts/web`. For a Helm release
    that a file declares, it is like `the release web (helmfile.yaml)`. If the release is for an
    environment such as "staging", `for staging` follows the name.
    """
    return _names_of([source])[0]


def _names_of(sources: Iterable[Source]) -> list[str]:
    """Return a phrase for each source. The environments of one release share a phrase."""
    environments: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for source in sources:
        release = source.release
        name = (source.name, "")
        if release and release.declared_in:
            name = (f"the release {release.name}", f" ({release.declared_in})")
        environments[name][(release.environment if release else None) or ""] = None
    names = []
    for (what, file), found in environments.items():
        listed = a_few_of([each or "its defaults" for each in found])
        names.append(f"{what} for {listed}{file}" if any(found) else f"{what}{file}")
    return names
