"""The results of a rehearsal: its verdict, the problems found and the recommended settings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from lameduck.model.findings import Finding, Verdict
from lameduck.rehearse.judged_requests import JudgedRequests
from lameduck.rehearse.observation import Observation


@dataclass(frozen=True)
class Recommendation:
    """The preStop sleep, grace period and stop signal that a rehearsal shows a pod to need."""

    pre_stop_seconds: int | None
    """The seconds to sleep, where 0 means that no sleep is needed.

    It is None if there is no advice, as when no requests were sent or the present hook will do.
    """
    min_grace_seconds: int
    """The shortest grace period that fits this stop with a margin."""
    grace_seconds: int
    """The grace period to use, which is never less than the pod's present one.

    Production may have slower requests than the rehearsal had.
    """
    grace_is_a_guess: bool
    """Whether the grace period ran out, and nothing showed how long the stop really needs."""
    stop_signal: str


@dataclass(frozen=True)
class RunResult:
    """The result of stopping a program once: the verdict, the problems found and the raw record."""

    observation: Observation
    judged_requests: JudgedRequests
    verdict: Verdict
    findings: tuple[Finding, ...]
    doubts: tuple[str, ...]
    """The reasons why the run proves too little to be called clean."""
    untested: tuple[str, ...]
    """A sentence on each thing that the run did not cover. They do not affect the verdict."""
    recommendation: Recommendation | None
    """The preStop sleep, grace period and stop signal to use, or None if the run shows none.

    It shows none if nothing was stopped. Nor does a run in a cluster whose requests may have missed
    the pod, unless SIGKILL was needed.
    """

    @property
    def loss_observed(self) -> bool:
        """Whether the program was given requests or a background job, and was then stopped.

        It does not say that work was lost, only that the run was watching for a loss.
        """
        seen = self.observation
        return bool(seen.traffic or seen.jobs) and seen.stop is not None

    @property
    def stop_took(self) -> float | None:
        """The seconds from when the pod was asked to stop until its last container exited.

        It is None if the test was called off before the pod was stopped.
        """
        exits = (each.stop.exit.at for each in self.observation.containers if each.stop)
        return max(exits, default=None)


@dataclass(frozen=True)
class Spread:
    """The least, median and greatest value of one measurement over repeated runs."""

    least: float
    median: float
    most: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread | None":
        """Return the least, median and greatest of the values, or None if there are no values."""
        return cls(min(values), median(values), max(values)) if values else None


@dataclass(frozen=True)
class RehearsalReport:
    """The results of a rehearsal, with one `RunResult` for each time that it was run."""

    runs: tuple[RunResult, ...]

    @property
    def worst(self) -> RunResult:
        """The result of the test run with the worst verdict, among the repetitions of one test.

        A tie goes to the run with the most failed requests, then the most problems, then the
        slowest shutdown.
        """
        return max(self.runs, key=_rank_by_harm)

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any of the test's runs: clean, inconclusive or faulty."""
        return self.worst.verdict

    @property
    def verdicts(self) -> dict[Verdict, int]:
        """How many of the test's runs were clean, inconclusive and faulty."""
        return {each: sum(run.verdict is each for run in self.runs) for each in Verdict}

    @property
    def runs_by_rule(self) -> dict[str, int]:
        """In how many of the test's runs each kind of problem was found, by the ID of its rule."""
        return Counter(r for run in self.runs for r in dict.fromkeys(f.rule for f in run.findings))

    @property
    def lost(self) -> Spread | None:
        """The least, median and greatest number of requests lost at shutdown, over the test's runs.

        This is None if no run both gave the program work and stopped it.
        """
        return Spread.of([len(run.judged_requests.lost) for run in self.runs if run.loss_observed])

    @property
    def stop_took(self) -> Spread | None:
        """The least, median and greatest seconds that the shutdown took, over the test's runs.

        This is None if no run got as far as stopping the program.
        """
        return Spread.of([run.stop_took for run in self.runs if run.stop_took is not None])

    @property
    def recommendation(self) -> Recommendation | None:
        """The longest preStop sleep and grace period that any run advises, with a stop signal.

        The signal is the one that the run with the worst verdict advises. If some run lost requests
        but advises no sleep, a sleep may not be the cure, so the sleeps advised by runs that lost
        nothing are ignored. This is None if no run has a recommendation.
        """
        each = [run.recommendation for run in self.runs if run.recommendation]
        if not each:
            return None
        # If a run had failed requests but no sleep to advise, ignore the sleeps that the runs
        # without failures advise.
        lossy = [run.recommendation for run in self.runs if run.judged_requests.lost]
        has_failed = any(one and one.pre_stop_seconds is None for one in lossy)
        trusted = filter(None, lossy if has_failed else each)
        sleeps = [one.pre_stop_seconds for one in trusted if one.pre_stop_seconds is not None]
        return Recommendation(
            pre_stop_seconds=max(sleeps, default=None),
            min_grace_seconds=max(one.min_grace_seconds for one in each),
            grace_seconds=max(one.grace_seconds for one in each),
            grace_is_a_guess=any(one.grace_is_a_guess for one in each),
            stop_signal=(self.worst.recommendation or each[0]).stop_signal,
        )


def _rank_by_harm(run: RunResult) -> tuple[int, int, int, float]:
    rank = list(Verdict).index(run.verdict)
    return rank, len(run.judged_requests.lost), len(run.findings), run.stop_took or 0.0
