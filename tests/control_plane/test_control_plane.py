"""The control plane does what the tests that use it rely on."""

import socket
import subprocess
import sys

import psutil
import pytest

from tests.control_plane.cluster import SHARED_NODES, ControlPlane
from tests.support.chart import CHART, helm
from tests.support.cli import wait_until
from tests.support.cluster import workload
from tests.support.refusing_webhook import refusing_webhook


def nodes_of(cluster, app):
    pods = cluster.get("pods", f"--selector=app={app}")["items"]
    return {each["spec"].get("nodeName") for each in pods}


def test_a_deleted_pod_reports_its_exit_and_is_removed(control_plane):
    pods = [
        control_plane.pod("clean"),
        control_plane.pod("fails", stop_seconds=1, exit_code=3),
        control_plane.pod("slow", stop_seconds=60, grace=2),
    ]
    control_plane.start(*pods)
    records = control_plane.watched("delete", "pods", "--all").records
    codes = {each["pod"]: each["containers"][0]["exit_code"] for each in records}
    assert codes == {"clean": 0, "fails": 3, "slow": 137}
    assert not control_plane.get("pods")["items"]


def test_annotations_delay_a_pod_or_keep_it_unready(control_plane):
    control_plane.apply(
        control_plane.pod("late", start_seconds=600), control_plane.pod("ill", ready=False)
    )
    control_plane.kubectl("wait", "pods", "--all", "--for=condition=Ready=False", "--timeout=90s")
    phases = [each["status"]["phase"] for each in control_plane.get("pod/late", "pod/ill")["items"]]
    assert phases == ["Pending", "Running"]
    control_plane.annotate("pod/late", start_seconds=0)
    control_plane.annotate("pod/ill", ready=True)
    control_plane.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=90s")


def test_a_pod_may_have_a_loopback_address_of_its_own(control_plane):
    control_plane.start(workload(control_plane.pod("web", loopback=True), 2))
    first, second = (each["status"]["podIP"] for each in control_plane.get("pods")["items"])
    with socket.create_server((first, 0)) as server:
        socket.create_server((second, server.getsockname()[1])).close()
        socket.create_connection(server.getsockname()).close()


def test_other_pods_become_endpoints(control_plane):
    control_plane.start(control_plane.pod("web"))
    control_plane.kubectl("expose", "pod/web", "--port=80")

    def endpoints():
        slices = control_plane.get("endpointslices")["items"]
        return [each for found in slices for each in found["endpoints"] or []]

    (endpoint,) = wait_until(endpoints, every=0.2)
    assert endpoint["conditions"]["ready"]


def test_a_pod_leaves_its_home_for_the_shared_nodes_or_for_its_pool(control_plane):
    node, pool = control_plane.add_node(), control_plane.add_pool(2)
    first, second = pool.nodes
    control_plane.start(
        workload(control_plane.pod("free", **node.home), 2),
        workload(control_plane.pod("confined", **first.home), 2),
    )
    assert (len(node.pods()), len(first.pods())) == (2, 2)
    control_plane.kubectl("drain", node.name, first.name)
    wait_until(lambda: len(second.pods()) == 2 and None not in nodes_of(control_plane, "free"))
    assert node.is_cordoned
    assert nodes_of(control_plane, "free") <= set(SHARED_NODES)


def test_a_pod_on_an_unreachable_node_stays_until_the_node_is_back(control_plane):
    node = control_plane.add_node()
    control_plane.start(control_plane.pod("cut-off", **node.home), control_plane.pod("other"))
    node.make_unreachable()
    control_plane.kubectl("delete", "pod/cut-off", "--wait=false")
    control_plane.kubectl("delete", "pod/other")
    assert node.pods()["cut-off"]["status"]["phase"] == "Running"
    node.make_ready()
    wait_until(lambda: not node.pods(), every=0.2)


def test_the_api_server_calls_a_webhook_on_loopback(control_plane):
    control_plane.start(control_plane.pod("web"))
    delete = ("delete", "pod/web", "--dry-run=server")
    with refusing_webhook(control_plane):
        wait_until(lambda: "not today" in control_plane.attempt(*delete).stderr, every=0.2)


def test_helm_installs_the_chart(control_plane):
    release = ("lameduck", *control_plane.flags)
    helm("install", *release, CHART, f"--set=watchNamespace={control_plane.namespace}")
    try:
        control_plane.kubectl("rollout", "status", "deployment", "--timeout=90s")
        assert control_plane.get("pods")["items"]
    finally:
        helm("uninstall", *release)


def test_pods_stop_and_start_after_the_api_server_restarts(own_control_plane):
    cluster = own_control_plane
    cluster.start(cluster.pod("before"))
    cluster.stop_api()
    assert "refused" in cluster.attempt("get", "pods").stderr
    cluster.start_api()
    cluster.kubectl("delete", "pod/before", "--timeout=120s")
    cluster.start(workload(cluster.pod("after")))


@pytest.mark.usefixtures("control_plane")
def test_the_servers_end_when_their_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as owner:
        servers = ControlPlane(owner.pid).servers
        servers.start(owner.pid)
        children = psutil.Process(int((servers.state / "supervisor.pid").read_text())).children()
        owner.kill()
    wait_until(lambda: not servers.state.exists())
    assert len(children) == 2
    assert not any(each.is_running() for each in children)
