"""Report what a soak lost and why, and whether it met its targets."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.soak import accounts, causes
from benchmarks.soak.causes import Loss
from benchmarks.soak.evidence import Evidence, Request, clock

_SLOW = 1
_NAMED = "each has a named cause"


def figures_of(evidence: Evidence, listing: Path) -> Iterator[Figure]:
    """Yield the figures, and write a line for every lost request to the file `listing`."""
    lost, cut = list(causes.lost_requests(evidence)), list(causes.cut_jobs(evidence))
    lines = (f"{e.error} from port {e.port}, {_line(evidence, loss)}\n" for e, loss in lost)
    listing.write_text("".join(lines))

    sent = Counter(_step_at(evidence, each.at) for each in evidence.requests)
    losses = Counter(_step_at(evidence, each.origin or each.at) for _, each in lost)
    cuts = Counter(_step_at(evidence, each.at) for each in cut)
    for step, runs in Counter(each.what for each in evidence.actions.steps).items():
        value = f"{runs} times; {losses[step]} of {sent[step]} requests lost, {cuts[step]} jobs cut"
        yield Figure(step, value)
    if failure := evidence.actions.failure:
        yield Figure("the last step failed", failure, "every step ends", False)

    total = f"{len(lost)} of {len(evidence.requests)}"
    yield _explained(evidence, "requests lost", total, _by_pod(lost))
    yield _slow_requests(evidence)
    yield _explained(evidence, "jobs cut", f"{len(cut)} of {evidence.jobs}", cut)
    unfixed = list(causes.unfixed_pods(evidence))
    yield _explained(evidence, "servers left unfixed", str(len(unfixed)), unfixed)
    verdicts = Counter(each["verdict"] for each in evidence.records)
    total = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
    yield _explained(evidence, "records", total, list(causes.unclean_records(evidence)))
    stops, wrong = len(accounts.terminated_pods(evidence)), list(accounts.wrong_records(evidence))
    target = "each has one record, and no cut job's is clean"
    yield Figure("terminations", _listed(str(stops), wrong), target, stops > 0 and not wrong)
    wrong = list(accounts.wrong_stops(evidence))
    yield Figure("pods wrongly stopped", _listed(str(len(wrong)), wrong), "none", not wrong)
    megabytes = " ".join(map(str, evidence.actions.megabytes))
    yield Figure("the larger replica after each step, in MB", megabytes)


def _by_pod(lost: list[tuple[Request, Loss]]) -> list[Loss]:
    groups = defaultdict(list)
    for request, loss in lost:
        groups[replace(loss, at=0, origin=None)].append(request)
    summed = []
    for loss, requests in groups.items():
        errors = ", ".join(f"{n} {e}" for e, n in Counter(e.error for e in requests).items())
        what = f"{len(requests)} to {loss.what} until {clock(requests[-1].at)} ({errors})"
        summed.append(replace(loss, at=requests[0].at, what=what))
    return summed


def _slow_requests(evidence: Evidence) -> Figure:
    slow = [each for each in evidence.requests if not each.error and each.took > _SLOW]
    value = f"{len(slow)}, of which {sum(bool(each.resent) for each in slow)} had a packet resent"
    return Figure(f"requests answered after more than {_SLOW} s", value)


def _explained(evidence: Evidence, what: str, total: str, losses: list[Loss]) -> Figure:
    lines = [_line(evidence, each) for each in sorted(losses, key=lambda each: each.at)]
    return Figure(what, _listed(total, lines), _NAMED, all(each.cause for each in losses))


def _listed(total: str, lines: list[str]) -> str:
    return "\n    ".join([total, *lines, ""]) if lines else total


def _line(evidence: Evidence, loss: Loss) -> str:
    cause = f"The cause: {loss.cause}" if loss.cause else "NO NAMED CAUSE"
    return f"{clock(loss.at)} in {_step_at(evidence, loss.at)}, {loss.what}: {loss.facts}. {cause}."


def _step_at(evidence: Evidence, moment: float) -> str:
    step = evidence.actions.step_at(moment)
    return step.what if step else "the set-up"
