"""The edits that fix a workload, within what its cluster's version and its platform allow."""

import math
from collections.abc import Collection

from msgspec import Struct

from lameduck.images.repository_files import LineEdit
from lameduck.manifests.edits import Edit, Value
from lameduck.model import durations, remedies
from lameduck.model.grace import grace_for
from lameduck.model.platforms import SLEEP_ACTION_SINCE
from lameduck.model.stop import NEVER
from lameduck.workload.container import Container
from lameduck.workload.mesh import InjectedProxy
from lameduck.workload.prestop import is_stray_hook
from lameduck.workload.workload import Workload

TIME_TO_EXIT = 5
"""A fix leaves a program at least this many seconds between its stop signal and SIGKILL."""
_LONGEST_MARGIN = 60
_LONGEST_SAFE_GRACE = 600
"""With a longer grace period, a pod that hangs delays rollouts and drains enough to be an outage.
"""
_KNATIVE = "serving.knative.dev"
# https://github.com/knative/serving/blob/main/pkg/apis/serving/fieldmask.go
_REFUSED_BY_KNATIVE = frozenset(("lifecycle", "terminationGracePeriodSeconds"))
_LONGEST_KNATIVE_TIMEOUT = 600
"""This is the default of Knative's `max-revision-timeout-seconds`."""


class Fix(Struct, frozen=True):
    """The edits that together fix one fault, in manifests or in an image's source files."""

    edits: tuple[Edit, ...]
    safe: bool
    """Whether `--fix` applies it by default, as it only adds a delay or lengthens the grace
    period."""
    files: tuple[LineEdit, ...] = ()
    """The edits to a Dockerfile or its scripts. If there are any, `edits` may be empty."""
    needs_trial: bool = False
    """Whether `check` must try the fix in memory before offering it, as it often causes a new
    fault."""

    @property
    def would_be_rejected(self) -> bool:
        """Whether the fix edits a Knative object in a way that Knative's webhook refuses.

        It refuses `lifecycle`, `terminationGracePeriodSeconds` and a timeout of over 600 seconds.
        """
        return any(
            not _REFUSED_BY_KNATIVE.isdisjoint(edit.field.path)
            or (isinstance(edit.value, int) and edit.value > _LONGEST_KNATIVE_TIMEOUT)
            for edit in self.edits
            if edit.field.manifest.group == _KNATIVE and edit.value is not None
        )


def grace_needed(workload: Workload, needs: float) -> int:
    """Return the grace period to recommend for a pod that takes `needs` seconds to stop.

    It includes a margin, is rounded up to a multiple of 5 seconds, and is never below the current
    one.
    """
    enough = min(max(grace_for(needs), needs + TIME_TO_EXIT), needs + _LONGEST_MARGIN)
    return max(math.ceil(enough / 5) * 5, math.ceil(workload.grace))


def more_grace(workload: Workload, needs: float) -> Fix | None:
    """Return a fix that raises the grace period for a pod that takes `needs` seconds to stop.

    Return None if the grace period is long enough already, if `needs` is infinite, or if the pod
    would not get that much time, as on a spot node or past Knative's limit of 600 seconds. A fix to
    over 600 seconds is marked as unsafe, so `--fix` does not apply it by default. The caller must
    check `workload.grace_is_known`, since the fix would overwrite a placeholder.
    """
    is_ignored = any(each.platform.ignores_grace for each in workload.placements)
    if needs == NEVER or is_ignored or _cap_below(workload, needs):
        return None
    grace = _grace_allowed(workload, needs)
    fix = Fix((Edit(workload.grace_field, grace),), safe=grace <= _LONGEST_SAFE_GRACE)
    return fix if grace > workload.grace and not fix.would_be_rejected else None


def raise_grace(workload: Workload, needs: float, prose: str) -> str:
    """Return advice to raise the grace period for a pod that takes `needs` seconds to stop.

    The advice is the text `prose`, followed by the YAML to use. If the pod's platform does not
    allow that much time, the advice is instead to shorten the stop or run the pod elsewhere.
    """
    if cap := _cap_below(workload, needs):
        return f"Shorten the stop, or run it elsewhere: {_limit_of(cap)}."
    return remedies.grace_period(prose, _grace_allowed(workload, needs))


def _cap_below(workload: Workload, needs: float) -> tuple[str, float] | None:
    cap = workload.timeline.cap
    return cap if cap and needs >= cap[1] else None


def _cap_below_sleep(workload: Workload, seconds: int) -> tuple[str, float] | None:
    cap = workload.timeline.cap
    return cap if cap and seconds + TIME_TO_EXIT > cap[1] else None


def _limit_of(cap: tuple[str, float]) -> str:
    return f"{cap[0]} allow only {durations.seconds(cap[1])}"


def _grace_allowed(workload: Workload, needs: float) -> int:
    cap = workload.timeline.cap
    return int(min(grace_needed(workload, needs), cap[1] if cap else math.inf))


def sleep_cure(
    workload: Workload, seconds: int, purpose: str, server: Container | None = None
) -> str:
    """Return advice to delay a pod's shutdown by `seconds`, in a way that its platform allows.

    `purpose` is inserted into the advice as the reason, such as "so that routing stops first".
    `server` is the container that must go on serving, if it is known.
    """
    if workload.hooks_are_rejected:
        return f"This platform rejects hooks, so the app must itself wait {seconds}s, {purpose}."
    if server and server.stop_in_hook:
        return remedies.sleep_first(seconds)
    if cap := _cap_below_sleep(workload, seconds):
        wait = f"it must wait {seconds}s, {purpose}, and then exit"
        return f"Run it elsewhere: {wait}, but {_limit_of(cap)}."
    hook = server.hook if server else None
    present = int(hook.analysis.least) if hook and hook.is_only_a_sleep else 0
    present = present if present < seconds else 0
    more_grace = f"add {seconds - present}s to the grace period"
    if not workload.cluster.has(SLEEP_ACTION_SINCE):
        return f"Add a preStop hook that runs `sleep {seconds}`, {purpose}, and {more_grace}."
    sleep = (
        f"Raise the preStop sleep to {seconds}s" if present else f"Add a {seconds}s preStop sleep"
    )
    prose = f"{sleep}, {purpose}, and {more_grace}:"
    if proxy := proxy_gone_within(workload, seconds):
        drain = math.ceil(max(timing.asks_for_after_hook for _, timing in workload.timings))
        prose = f"Set {proxy.where_to_set} to {seconds + drain + TIME_TO_EXIT}s. {prose}"
    return remedies.pre_stop_sleep(prose, seconds)


def proxy_gone_within(workload: Workload, seconds: int) -> InjectedProxy | None:
    """Return the pod's injected mesh proxy if it would exit within `seconds` of the stop request.

    Return None if no proxy is injected, if it lasts long enough, or if it waits for the app, as a
    native sidecar does.
    """
    proxy = workload.injected
    return proxy if proxy and not proxy.awaits_the_app and proxy.lasts < seconds else None


def sleep_before_stopping(workload: Workload, server: Container, seconds: int) -> Fix | None:
    """Return a fix that gives the `server` container a preStop sleep of `seconds`.

    The pod's other app containers get the sleep too, so that they do not stop before the server,
    unless they have a preStop hook that does more than sleep. Return None if they all sleep that
    long already, if the sleep cannot be added, or if an injected mesh proxy would exit during it.
    """
    if proxy_gone_within(workload, seconds):
        return None
    others = (each for each in workload.mains if not each.hook or each.hook.is_only_a_sleep)
    return sleep_in(workload, dict.fromkeys((server, *others)), seconds)


def sleep_in(
    workload: Workload, containers: Collection[Container], seconds: int, *, keep_grace: bool = False
) -> Fix | None:
    """Return a fix that gives these containers a preStop sleep, or None if that cannot be done.

    It cannot if one has a hook that does more than sleep, if the platform or the image does not
    allow it, or if the grace period is 0 or a placeholder. The result is also None if all of them
    sleep that long already.

    The fix also lengthens the grace period by as much as the sleep adds, up to the platform's
    limit. With `keep_grace`, it does so only if the sleep does not fit, and only as far as the
    containers need in order to stop after it.
    """
    native = workload.cluster.has(SLEEP_ACTION_SINCE)
    if workload.hooks_are_rejected or not workload.grace_is_known or workload.spec_grace == 0:
        return None
    if _cap_below_sleep(workload, seconds) or _cuts_a_drain(workload, containers, seconds):
        return None
    edits, added, safe = [], 0.0, True
    for container in containers:
        hook = container.hook
        lifecycle = container.at["lifecycle"]
        is_misspelt = any(is_stray_hook(lifecycle, name) for name in lifecycle.names())
        if is_misspelt or (hook and not hook.is_only_a_sleep):
            return None
        if hook and hook.analysis.least >= seconds:
            continue
        added = max(added, seconds - (hook.analysis.least if hook else 0))
        if hook and hook.kind == "sleep":
            edits.append(Edit(hook.at["sleep"]["seconds"], seconds))
        elif native or not (container.image.has_no_shell or workload.is_windows):
            edits.append(Edit(container.at["lifecycle"]["preStop"], sleep_hook(seconds, native)))
            safe &= native or hook is not None or container.image.sh is not None
        else:
            return None
    lacking = _lacking_beside_sleep(workload, containers, seconds) if keep_grace else math.inf
    grace = math.ceil(workload.grace + min(added, lacking))
    cap = workload.timeline.cap
    if cap and grace > cap[1]:
        grace = math.ceil(max(workload.grace, cap[1]))
    if grace > workload.grace:
        edits.append(Edit(workload.grace_field, grace))
    fix = Fix(tuple(edits), safe)
    return fix if edits and seconds < grace and not fix.would_be_rejected else None


def _lacking_beside_sleep(
    workload: Workload, sleepers: Collection[Container], seconds: int
) -> float:
    """Return the seconds that a sleep and the stop after it lack, or 0 if the sleep fits."""
    if seconds + TIME_TO_EXIT <= workload.grace:
        return 0
    drains = (timing.needs_after_hook for each, timing in workload.timings if each in sleepers)
    return seconds + max(drains, default=0) + TIME_TO_EXIT - workload.grace


def _cuts_a_drain(workload: Workload, sleepers: Collection[Container], seconds: int) -> bool:
    """Return whether a preStop sleep of `seconds` would leave a container too little time to stop.

    `sleepers` are the containers that would get the sleep. The result is False unless the pod's
    platform limits the grace period, since a longer grace period can otherwise make room for it.
    """
    cap = workload.timeline.cap
    drains = (timing.asks_for_after_hook for each, timing in workload.timings if each in sleepers)
    return cap is not None and seconds + max(drains, default=0) >= max(workload.grace, cap[1])


def sleep_hook(seconds: int, native: bool) -> dict[str, Value]:
    """Return a preStop hook that sleeps, as a native sleep action or as the `sleep` command."""
    if native:
        return {"sleep": {"seconds": seconds}}
    return {"exec": {"command": ["sleep", str(seconds)]}}
