import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lameduck.guards.termination.aws import messages
from lameduck.guards.termination.aws.messages import (
    UnreadableMessageError,
    instance_of,
    read_message,
)
from tests.support.aws import (
    LifecycleAction,
    enveloped,
    event,
    scheduled_change,
    spot_warning,
    state_change,
)

ACTION = LifecycleAction("i-1")


def read(message):
    return read_message(json.dumps(message), time.time())


@pytest.mark.parametrize("envelope", ["direct", "sns", "eventbridge"])
def test_a_hook_in_each_envelope(envelope):
    hook = read(enveloped(ACTION.fields, envelope))
    assert hook == messages.LifecycleHook("i-1", hook.at, ACTION.group, "drain", ACTION.token)


def test_a_spot_deadline_counts_from_the_event_and_never_from_the_future():
    through_sns = {"Message": json.dumps(spot_warning("i-1", ago=100))}
    assert read(through_sns).deadline - time.time() == pytest.approx(20, abs=5)
    assert read(spot_warning("i-1", ago=-999)).deadline <= time.time() + 120


@pytest.mark.parametrize("says", [{"Destination": "WarmPool"}, {"Action": "ReplaceRootVolume"}])
def test_an_instance_that_will_run_again(says):
    assert read(enveloped(ACTION.fields | says, "eventbridge")).is_for_reuse


def test_a_launch_hook_is_not_a_termination():
    launch = ACTION.fields | {"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}
    assert read(launch) == read(event("Launch", launch)) == messages.UNRELATED


@pytest.mark.parametrize(
    ("state", "may_return"),
    [("stopping", True), ("stopped", True), ("shutting-down", False), ("terminated", False)],
)
def test_an_instance_that_stops_or_terminates(state, may_return):
    change = read(state_change("i-1", state))
    assert (change.instance, change.may_return) == ("i-1", may_return)


@pytest.mark.parametrize(
    "message",
    [
        state_change("i-1", "running"),
        state_change("i-1", "pending"),
        scheduled_change("i-1", service="RDS"),
        scheduled_change("i-1", eventTypeCategory="issue"),
        scheduled_change("h-0dedicatedhost"),
    ],
)
def test_an_event_that_takes_no_instance_is_unrelated(message):
    assert read(message) == messages.UNRELATED


def test_a_scheduled_change_names_each_instance_by_id_or_arn():
    change = read(scheduled_change("i-1", "vol-2", "arn:aws:ec2:us-east-1:1:instance/i-3"))
    assert change.instances == ("i-1", "i-3")


def test_a_scheduled_change_with_no_entities_is_for_its_resources():
    assert read(scheduled_change() | {"resources": ["i-1"]}).instances == ("i-1",)


@pytest.mark.parametrize("start", ["Fri, 01 Jan 2100 00:00:00 GMT", "2100-01-01T00:00:00Z"])
@pytest.mark.parametrize(("end", "hours"), [(None, 2), ("Fri, 1 Jan 2100 06:00:00 GMT", 6)])
def test_a_scheduled_changes_window_is_at_least_two_hours(start, end, hours):
    change = read(scheduled_change("i-1", startTime=start, endTime=end))
    assert (change.starts_at, change.ends_at) == (4102444800, 4102444800 + hours * 3600)


def test_a_start_in_the_last_microsecond_of_9999_is_still_a_date():
    change = read(scheduled_change("i-1", startTime="9999-12-31T23:59:59.999999"))
    assert time.gmtime(change.starts_at).tm_year == 9999


@pytest.mark.parametrize(
    ("fields", "resolved"),
    [
        ({"statusCode": "upcoming"}, set()),
        ({"statusCode": "closed"}, {"i-1", "i-2"}),
        ({"eventTypeCode": "AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_COMPLETE"}, {"i-1", "i-2"}),
        ({"affectedEntities": [{"entityValue": "i-2", "status": "RESOLVED"}]}, {"i-2"}),
    ],
)
def test_a_scheduled_change_that_is_done_or_cancelled(fields, resolved):
    assert read(scheduled_change("i-1", "i-2", **fields)).resolved == resolved


@given(
    st.sampled_from([*scheduled_change()["detail"], "endTime", "statusCode"]),
    st.none() | st.text() | st.lists(st.integers() | st.dictionaries(st.text(), st.none())),
)
def test_a_damaged_field_of_a_scheduled_change_is_refused_or_harmless(name, value):
    try:
        found = read(scheduled_change("i-1", **{name: value}))
    except UnreadableMessageError:
        return
    assert found == messages.UNRELATED or found.instances == ("i-1",)


@pytest.mark.parametrize(
    "body",
    ["", "[]", "{}", "[" * 9999, '{"Message": "x"}', json.dumps(spot_warning("i-1/../x"))],
    ids=range(6),
)
def test_what_cannot_be_read(body):
    with pytest.raises(UnreadableMessageError):
        read_message(body, 0)


@given(st.sampled_from([*ACTION.fields, "Time"]), st.none() | st.text() | st.lists(st.integers()))
def test_a_damaged_field_is_refused_or_harmless(name, value):
    try:
        found = read(ACTION.fields | {name: value})
    except UnreadableMessageError:
        return
    assert found == messages.UNRELATED or found.instance == "i-1"


def test_only_an_instances_provider_id_names_one():
    ids = ("aws:///eu-west-1a/i-0a", "aws:///eu-west-1a/abc/fargate-ip-10", "gce://p/z/i-0a", "")
    assert list(map(instance_of, ids)) == ["i-0a", None, None, None]
