"""The aws guard's terminations, with real boto3. tests/stories/test_early_release has real pods."""

import time

import pytest

from tests.guards.termination.conftest import start_blocked
from tests.support.aws import Aws, enveloped, spot_warning, state_change
from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.drains import start_on


def restart(node):
    """Kubernetes' times are whole seconds, so it is Ready again only in a later one."""
    stopped_at = time.time()
    node.announce_shutdown()
    wait_until(lambda: time.time() > stopped_at + 1)
    node.make_ready()


def test_a_spot_deadline_breaks_a_pdb_and_says_so(control_plane, node, aws, guard):
    start_blocked(control_plane, node, grace=6)
    with guard() as controller:
        aws.send(spot_warning(node.instance, ago=120 - 15))
        controller.await_step("Drained")
        (broken,) = controller.messages_of("BudgetBroken")
    assert "broke the PodDisruptionBudget web" in broken
    assert not node.pods()


def test_it_evicts_bare_pods_with_local_data_and_leaves_daemons(control_plane, node, aws, guard):
    only_here = {"nodeSelector": {"kubernetes.io/hostname": node.name}, **node.home}
    control_plane.start(
        control_plane.pod("bare", nodeName=node.name, volumes=[{"name": "x", "emptyDir": {}}]),
        workload(control_plane.pod("daemon", **only_here), kind="DaemonSet"),
    )
    with guard():
        action = aws.terminate(node.instance, power_off=node.pods)
        assert wait_until(lambda: action.outcome) == "CONTINUE"
    assert [name.partition("-")[0] for name in action.found] == ["daemon"]


def test_at_a_hooks_limit_a_group_that_retains_keeps_its_pods(control_plane, node, aws, guard):
    start_blocked(control_plane, node, grace=8)
    with guard() as controller:
        action = aws.terminate(node.instance, "sns", global_timeout=16, retains=True)
        controller.await_step("InstanceRetained")
        assert (action.outcome, action.state) == ("ABANDON", "Terminating:Retained")
        assert len(node.pods()) == 1
        wait_until(lambda: not control_plane.get("leases")["items"], 30, 0.2)


def test_at_a_hooks_limit_one_of_two_replicas_deletes_in_time(control_plane, node, aws, guard):
    start_blocked(control_plane, node, grace=8)
    with guard() as one, guard() as two:
        action = aws.terminate(node.instance, global_timeout=26, power_off=node.pods)
        assert (wait_until(lambda: action.outcome), action.found) == ("CONTINUE", {})
        assert len(one.messages_of("BudgetBroken") + two.messages_of("BudgetBroken")) == 1


def test_throttling_by_aws_only_delays_it(node, aws, guard):
    calls = ("DescribeLifecycleHooks", "RecordLifecycleActionHeartbeat", "CompleteLifecycleAction")
    aws.throttles.update(dict.fromkeys(calls, 2))
    with guard():
        action = aws.terminate(node.instance, heartbeat_timeout=60)
        assert wait_until(lambda: action.outcome) == "CONTINUE"
    assert aws.throttles.total() == 0


def test_a_duplicate_message_starts_no_second_drain(control_plane, node, aws, guard):
    start_blocked(control_plane, node)
    with guard() as controller:
        action = aws.terminate(node.instance, "eventbridge")
        aws.send(enveloped(action.fields, "direct"))
        controller.await_step("MessageDuplicate")
        control_plane.kubectl("delete", "pdb/web")
        controller.await_step("InstanceReleased")
        assert len(controller.messages_of("DrainStarted")) == 1


def test_an_instance_that_returns_from_a_warm_pool_is_uncordoned(node, aws, guard):
    with guard() as controller:
        action = aws.terminate(node.instance, is_for_reuse=True)
        controller.await_step("InstanceReleased")
        assert (action.outcome, node.is_cordoned) == ("CONTINUE", True)
        action.is_back = True
        controller.await_step("InstanceReturned")
        assert not node.is_cordoned


def test_a_hook_that_ends_before_its_drain_is_reported(control_plane, node, aws, guard):
    start_blocked(control_plane, node)
    with guard() as controller:
        action = aws.terminate(node.instance, heartbeat_timeout=12)
        controller.await_step("DrainBlocked")
        action.result = "CONTINUE"
        controller.await_step("HookLost")
        assert node.instance in controller.messages_of("HookLost")[0]


def test_an_unreachable_node_is_released(control_plane, node, aws, guard):
    start_blocked(control_plane, node)
    node.make_unreachable()
    with guard("--aws-unreachable-timeout=1s") as controller:
        action = aws.terminate(node.instance)
        controller.await_step("DrainUnconfirmed")
        assert wait_until(lambda: action.outcome) == "CONTINUE"


def test_a_stopping_instance_is_drained_and_is_uncordoned_when_it_starts(
    control_plane, node, aws, guard
):
    control_plane.start(workload(control_plane.pod("web", **node.home)))
    with guard() as controller:
        aws.send(state_change(node.instance, "stopping"))
        controller.await_step("Drained")
        assert (node.is_cordoned, node.pods()) == (True, {})
        restart(node)
        controller.await_step("InstanceReturned")
        assert not node.is_cordoned


def test_an_instance_that_starts_again_during_its_drain_keeps_its_pods(
    control_plane, node, aws, guard
):
    start_blocked(control_plane, node)
    before = node.pods().keys()
    with guard() as controller:
        aws.send(state_change(node.instance, "stopping"))
        controller.await_step("DrainBlocked")
        restart(node)
        controller.await_step("InstanceReturned")
        wait_until(lambda: not control_plane.get("leases")["items"], 30, 0.2)
    assert (node.is_cordoned, node.pods().keys()) == (False, before)


def test_someone_elses_cordon_outlasts_a_stop(control_plane, node, aws, guard):
    control_plane.kubectl("cordon", node.name)
    with guard() as controller:
        aws.send(state_change(node.instance, "stopping"))
        controller.await_step("Drained")
        restart(node)
        wait_until(lambda: not control_plane.get("leases")["items"], 30, 0.2)
    assert node.is_cordoned


def test_a_lone_controller_that_is_itself_on_the_node(lab, spare, own_chart):
    start_on(lab, spare, mode="drain:2")
    with Aws(lab.listener()) as aws:
        env = [{"name": name, "value": value} for name, value in aws.env.items()]
        here = {
            "tolerations": spare.home["tolerations"],
            "affinity": spare.home["affinity"],
        }
        guard = (
            f"guards.aws.enabled=true,guards.aws.queueUrl={aws.queue},guards.aws.hooks={{drain}}"
        )
        own_chart.install(guard, replicas=1, extraEnv=env, **here)
        assert len(spare.pods("--all-namespaces")) == 2
        action = aws.terminate(
            spare.instance, heartbeat_timeout=120, power_off=lambda: spare.pods("--all-namespaces")
        )
        assert (wait_until(lambda: action.outcome, 120), action.found) == ("CONTINUE", {})


@pytest.mark.costly
def test_it_needs_a_queue(tmp_path):
    (config := tmp_path / "config").write_text(
        "{clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}], current-context: a,"
        " contexts: [{name: a, context: {cluster: a}}]}"
    )
    lameduck("controller", f"--kubeconfig={config}", "--guard=aws").assert_refused("--aws-queue")
