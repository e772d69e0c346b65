"""The guard keeps its four promises in thousands of histories, and the histories can tell."""

import pytest

from lameduck.guards.busy import activity, removal_requests
from lameduck.guards.busy.hold_reconciler import HoldReconciler
from lameduck.guards.busy.hold_state import HoldMachine
from tests.guards.simulation.history import BrokenPromiseError, History

BATCH = 250
BATCHES = [
    pytest.param(first, marks=pytest.mark.slow if first < 1000 else pytest.mark.stacks)
    for first in range(0, 3000, BATCH)
]


@pytest.mark.parametrize("first", BATCHES)
def test_the_promises_hold(first):
    pods = [pod for seed in range(first, first + BATCH) for pod in play(seed).cluster.all_pods]
    were_held = [pod for pod in pods if pod.refusals and pod.removed_at]
    assert sum(not pod.cut_job for pod in were_held) > BATCH / 3
    assert sum(pod.cut_job for pod in were_held) > BATCH / 10


def play(seed):
    return History(seed).play()


async def _do_nothing(*_):
    pass


@pytest.mark.costly
@pytest.mark.parametrize(
    ("owner", "name", "without_the_fix", "complaint"),
    [
        (removal_requests, "_may_move_on", lambda *_: False, "would have gone with no guard"),
        (activity, "QUIET_FOR", 0, "was cut before its limit"),
        (HoldMachine, "has_expired", lambda *_: False, "past its limit|outlasts|for ever"),
        (HoldReconciler, "_remove", _do_nothing, "outlasts|for ever"),
    ],
)
def test_a_fix_that_is_taken_out_is_missed(owner, name, without_the_fix, complaint, monkeypatch):
    monkeypatch.setattr(owner, name, without_the_fix)
    if name == "QUIET_FOR":
        monkeypatch.setattr(activity, "QUIET_READINGS", 1)
    with pytest.raises(BrokenPromiseError, match=complaint):
        for seed in range(BATCH):
            play(seed)
