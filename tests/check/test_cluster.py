"""`check --cluster`."""

import json
import subprocess

from tests.support.cli import lameduck
from tests.support.cluster import budget, workload
from tests.support.manifests import obj

SECRET = "hunter2-hunter2"


def faults(cluster, *flags):
    run = cluster.lameduck("check", "--cluster", "--format=json", *flags)
    assert run.json["problems"] == []
    return {each["rule"]: each for each in run.json["findings"] if each["severity"] != "note"}


def test_its_commands_mend_what_it_finds(cluster, tmp_path):
    env = {"env": [{"name": "PASSWORD", "value": SECRET}]}
    env["command"] = ["sh", "-c", "touch /tmp/up; exec watch -n 600 true"]
    service = obj("Service", {"selector": {"app": "web"}, "ports": [{"port": 80}]})
    cluster.start(workload(cluster.pod("web", container=env), 2), workload(cluster.pod("other")))
    cluster.apply(service, budget("web", "web", minAvailable=2))
    # Before the sleep action, the hook needs a program that the image may lack.
    consent = ["--unsafe-fixes"] * (cluster.minor_version < 30)
    found = faults(cluster)
    assert found.keys() == {"port-closed-while-routed", "budget-blocks-eviction"}
    assert found["budget-blocks-eviction"]["file"] is None
    assert faults(cluster, "-l", "app=web").keys() == found.keys()
    assert faults(cluster, "-l", "app=other") == {}
    shown = cluster.lameduck("check", "--cluster", "--notes", *consent)
    assert (shown.status, SECRET in shown.said, "kubectl patch" in shown.said) == (1, False, True)
    blind = lameduck(
        "check", "--cluster", f"--kubeconfig={cluster.reader(tmp_path, 'deployments')}"
    )
    assert (blind.status, "services: there is no right" in blind.said) == (2, True)

    commands = cluster.lameduck("check", "--cluster", "--diff", "--unsafe-fixes").stdout
    subprocess.run(["sh", "-ec", commands], check=True)
    assert faults(cluster) == {}


def test_it_sees_an_injected_sidecar_and_the_real_node(whole_lab):
    lab = whole_lab
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 20}}}}
    pod = lab.pod("web", grace=60, container=hook, nodeName="n1")
    lab.start(workload(pod, 0, "StatefulSet", updateStrategy={"type": "RollingUpdate"}))
    # As an injector would have it: the controller's pod, with a container more.
    pod["metadata"] |= {"name": "web-0", "finalizers": []}
    pod["metadata"]["labels"] = {"app": "elsewhere"}
    pod["metadata"]["ownerReferences"] = [owner_for(lab)]
    pod["spec"]["containers"].append(
        {"name": "istio-proxy", "image": lab.image, "command": ["app", "exit0"]}
    )
    lab.start(pod)
    lab.kubectl("label", "node/n1", "cloud.google.com/gke-spot=true")
    try:
        found = faults(lab)
        commands = lab.lameduck("check", "--cluster", "--diff", "--unsafe-fixes").stdout
    finally:
        lab.kubectl("label", "node/n1", "cloud.google.com/gke-spot-")
    assert {"sidecar-exits-first", "platform-caps-grace"} <= found.keys()
    assert found["sidecar-exits-first"]["object"]["kind"] == "StatefulSet"
    assert "is injected" in json.dumps(found["sidecar-exits-first"])
    assert "containers/1" not in commands


def owner_for(lab):
    """Named as the StatefulSet, under a UID that its controller leaves alone."""
    lab.kubectl("create", "configmap", "web")
    uid = lab.get("configmap/web")["metadata"]["uid"]
    return {
        "apiVersion": "unknown.example/v1",
        "kind": "StatefulSet",
        "name": "web",
        "uid": uid,
        "controller": True,
    }


def test_flags_that_do_not_go_together():
    lameduck("check", "--cluster", "--fix").assert_refused("never changes a cluster")
    lameduck("check", "--cluster", ".").assert_refused("not both")
    lameduck("check", "-n", "shop", ".").assert_refused("--namespace is for --cluster")
