"""Check files from start to finish: load them, run the rules, and apply fixes if asked to."""

from msgspec.structs import replace

from lameduck.check.coverage import charts_without_their_workloads
from lameduck.check.fixes.forecast import foreseen_refusals, refusals_on_trial
from lameduck.check.report import CheckReport, report_of
from lameduck.check.request import CheckRequest, FixMode
from lameduck.check.runner import RuleResults, RuleRunner
from lameduck.images.repository import RepositoryImages
from lameduck.manifests.discovery import Inputs, discover
from lameduck.manifests.loading import Loaded, ReadAhead
from lameduck.workload.inventory import load_files


def check(
    request: CheckRequest, inputs: Inputs | None = None, ahead: ReadAhead | None = None
) -> CheckReport:
    """Check the request's files, charts and kustomizations, and return the report.

    An input that is missing, broken or not rendered is listed in the report, and the others are
    still checked. If `request.mode` is `FixMode.FIX`, this also writes the fixes to the user's
    files.

    The other arguments only save time. `inputs` are the files under the request's paths, if the
    caller has already searched them. `ahead(path)` returns a file's objects if another process has
    already parsed it, and otherwise None.
    """
    images, runner, loaded, results = _load_and_run(request, inputs, ahead)
    if request.mode is FixMode.CHECK:
        refused = refusals_on_trial(request, images, loaded.manifests, runner, results)
        return report_of(request, loaded, results, refused | foreseen_refusals(request, results))
    from lameduck.check.fix_run import report_with_fixes  # Most runs fix nothing.

    return report_with_fixes(
        request, images, loaded, runner, results, lambda: _load_and_run(request)[2:]
    )


def _load_and_run(
    request: CheckRequest, inputs: Inputs | None = None, ahead: ReadAhead | None = None
) -> tuple[RepositoryImages, RuleRunner, Loaded, RuleResults]:
    inputs = inputs or discover(request.paths, request.is_excluded)
    images = RepositoryImages(
        request.paths, request.dockerfiles, request.is_excluded, request.cluster.images
    )
    cluster = replace(request.cluster, images=images.image)
    runner = RuleRunner(cluster, request.ignores, request.timeline, request.annotation_policy)
    loaded = load_files(inputs, request.helm, request.stdin, ahead=ahead)
    # A fault in a Dockerfile that the config file names is noted in `images`, in this process only.
    results = runner.run(loaded.manifests, may_fork=request.may_fork and not request.dockerfiles)
    loaded.problems += [*images.problems, *charts_without_their_workloads(loaded.manifests)]
    return images, runner, loaded, results
