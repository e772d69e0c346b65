"""What the auto-fix guard has done to one live workload's pods, and what it would do to new ones.

`check --cluster` and `report` print `AutoFixOutlook` as JSON, so never rename its fields.
"""

from msgspec import Struct

from lameduck.check.auto_fix.installed import AutoFixState
from lameduck.kube.commands import kubectl
from lameduck.kube.config import Target
from lameduck.model.durations import span
from lameduck.model.findings import ObjectRef
from lameduck.model.pod_fixes import PodFixes
from lameduck.model.words import count, some_of, with_code

RESTARTED_BY_KUBECTL = ("Deployment", "StatefulSet", "DaemonSet")
"""`kubectl rollout restart` works on these kinds."""
NEW_PODS_ARE_FIXED = "The auto-fix guard cures this in new pods, so the manifest needs no change."
MAY_BE_FIXED = "If the auto-fix guard works, it cures this in new pods."
_NOT_TURNED_ON = (AutoFixState.DRY_RUN, AutoFixState.NOT_OPTED_IN, AutoFixState.NOT_INSTALLED)


class RestartAdvice(Struct, frozen=True):
    """Advice on how to replace a workload's pods, so that the auto-fix guard can fix new ones."""

    summary: str
    """The sentence that is shown before the command, which says what to do."""
    command: str
    """A kubectl command, or an empty string for a bare pod, which nothing would replace."""

    def after(self, lead: str) -> str:
        """Return one text for the user: `lead`, then the summary, then the command as code.

        `lead` is a sentence or more to open with, such as why a restart helps.
        """
        text = f"{lead} {self.summary}"
        return with_code(text, self.command) if self.command else text


class AutoFixOutlook(Struct, frozen=True, kw_only=True):
    """What the auto-fix guard has added to a live workload's pods, and would add to new ones.

    The guard's fixes are preStop sleeps and a longer grace period, which it adds as a pod is
    created. `pods` is the number of running pods.
    """

    state: AutoFixState
    reason: str | None
    """Why new pods are not, or may not be, fixed. It is None if they are fixed.

    It is a clause, such as `the auto-fix guard is in a dry run`.
    """
    pods: int
    fixes: PodFixes
    """The guard's changes that all the running pods have."""
    planned: PodFixes
    """What the guard gives a new pod or, if it is not active, would give one."""
    unfixed_pods: tuple[str, ...] = ()
    """The names of the running pods whose specs lack some of `planned`."""
    cures: tuple[str, ...] = ()
    """The IDs of the rules whose findings on this workload the fixes in `planned` cure."""
    obstacle: str | None = None
    """A clause on why the guard cannot add a needed sleep, or None if nothing prevents one."""
    restart: RestartAdvice | None = None
    """How to replace the pods. It is None unless some lack the fixes and new ones may get them."""
    rollout_seconds: int = 0
    """The seconds by which the sleeps in `planned` would lengthen a rollout."""
    rollout_seconds_at_most: int = 0
    """The seconds by which `planned` would lengthen a rollout if pods used all their grace."""

    @property
    def is_forecast(self) -> bool:
        """Whether the workload has no pods, and the auto-fix guard is on and would fix a new one.

        Such a workload is checked as if its pod template had those fixes.
        """
        return self.state is AutoFixState.ACTIVE and not self.pods and bool(self.planned)

    @property
    def is_known_to_be_off(self) -> bool:
        """Whether it is certain that the auto-fix guard does not fix the workload's new pods."""
        return self.state not in (AutoFixState.ACTIVE, AutoFixState.UNKNOWN)

    @property
    def is_preview(self) -> bool:
        """Whether the auto-fix guard would change the workload's pods, but is not on for them."""
        is_off = self.state in _NOT_TURNED_ON
        return is_off and bool(self.planned) and bool(self.unfixed_pods or not self.pods)

    @property
    def on_the_pods(self) -> str | None:
        """Text for the user on which pods have or lack the auto-fix guard's fixes.

        It is None if the guard has added nothing to them, and has nothing to add.
        """
        if self.is_forecast:
            return (
                "It has no pod, so it is judged by what the auto-fix guard would give one: "
                f"{self.planned.summary}."
            )
        if self.is_preview and len(self.unfixed_pods) == self.pods:
            return (
                f"The auto-fix guard would add {self.planned.summary}. {self._effect} "
                f"It changes nothing now, since {self.reason}."
            )
        if self.unfixed_pods:
            number = len(self.unfixed_pods)
            which = (
                f"{number:,} of its {count(self.pods, 'pod')} {'lack' if number > 1 else 'lacks'}"
            )
            lacking = (
                f"{which} what the auto-fix guard adds ({self.planned.summary}): "
                f"{some_of(self.unfixed_pods)}."
            )
            return f"{lacking} {self.on_new_pods}".rstrip()
        if self.fixes:
            have = f"The auto-fix guard gave its pods {self.fixes.summary}."
            return f"{have} {self.on_new_pods}".rstrip()
        if self.planned and not self.pods:
            return f"The auto-fix guard would add {self.planned.summary}. {self.on_new_pods}"
        return None

    @property
    def on_the_obstacle(self) -> str | None:
        """A sentence for the user on why the auto-fix guard cannot add a needed preStop sleep.

        It is None if no sleep is needed, or if nothing prevents one.
        """
        if not self.obstacle:
            return None
        return f"The auto-fix guard cannot add a sleep, since {self.obstacle}."

    @property
    def on_falling_short(self) -> str | None:
        """The sentence `The guard's fixes do not cure this.`, to add to a finding that remains.

        It is None if the auto-fix guard has no fixes for the workload's running or new pods.
        """
        return "The guard's fixes do not cure this." if self.planned or self.fixes else None

    @property
    def restart_cure(self) -> str | None:
        """Advice to restart the workload, for a fault that the auto-fix guard cures in new pods.

        It is None unless the guard is active and some running pods lack its fixes.
        """
        if not (self.restart and self.state is AutoFixState.ACTIVE):
            return None
        return self.restart.after(NEW_PODS_ARE_FIXED)

    @property
    def on_new_pods(self) -> str:
        """A sentence on why the auto-fix guard does not, or may not, fix the workload's new pods.

        It is empty if the guard does fix them.
        """
        if self.state is AutoFixState.ACTIVE:
            return ""
        if self.state is AutoFixState.UNKNOWN:
            return f"It is not known whether new pods are fixed, since {self.reason}."
        return f"New pods are not fixed, since {self.reason}."

    @property
    def _effect(self) -> str:
        usual, most = self.rollout_seconds, self.rollout_seconds_at_most
        effect = f"A rollout would take {f'{span(usual)} longer' if usual else 'no longer'}"
        if most > usual:
            effect += f", or up to {span(most)} longer if the pods use all their grace"
        return f"{effect}."


def restart_advice(
    target: Target | None, workload: ObjectRef, pod: str, *, rolls: bool = True
) -> RestartAdvice:
    """Return advice on how to replace a workload's running pods, with a kubectl command.

    A bare pod gets no command. Pass `rolls=False` if a rollout would not replace the pods, as in a
    paused Deployment. Where they cannot be restarted together, the command deletes the pod whose
    name is `pod`. The command repeats the flags, such as `--context`, with which the user chose the
    cluster `target`. It has no such flags if `target` is None.
    """
    kind, namespace, name = workload.kind, workload.namespace, workload.name
    restart = "Replace the old pods, which stop without the fix this once:"
    if kind == "Pod":
        return RestartAdvice("Nothing replaces a bare pod, so create it again.", "")
    if kind == "Rollout":
        return RestartAdvice(
            restart, kubectl(target, namespace, "argo", "rollouts", "restart", name)
        )
    if kind in RESTARTED_BY_KUBECTL and rolls:
        words = ("rollout", "restart", f"{kind.lower()}/{name}")
        return RestartAdvice(restart, kubectl(target, namespace, *words))
    summary = (
        f"No rollout would replace the old pods of {workload}. Delete them one at a time, when "
        "it can spare one:"
    )
    return RestartAdvice(summary, kubectl(target, namespace, "delete", "pod", pod))
