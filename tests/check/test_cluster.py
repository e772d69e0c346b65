"""`check --cluster`."""

import json
import subprocess

from tests.support.cli import in_process, lameduck
from tests.support.cluster import budget, workload
from tests.support.manifests import obj

SECRET = "hunter2-hunter2"


def faults(cluster, *flags):
    run = cluster.lameduck("check", "--cluster", "--format=json", *flags)
    assert run.json["problems"] == []
    return {each["rule"]: each for each in run.json["findings"] if each["severity"] != "note"}


def test_its_commands_mend_what_it_finds(control_plane, tmp_path):
    env = {"env": [{"name": "PASSWORD", "value": SECRET}]}
    env["command"] = ["sh", "-c", "touch /tmp/up; exec watch -n 600 true"]
    service = obj("Service", {"selector": {"app": "web"}, "ports": [{"port": 80}]})
    control_plane.start(
        workload(control_plane.pod("web", container=env), 2), workload(control_plane.pod("other"))
    )
    control_plane.apply(service, budget("web", "web", minAvailable=2))
    # Before the sleep action, the hook needs a program that the image may lack.
    consent = ["--unsafe-fixes"] * (control_plane.minor_version < 30)
    found = faults(control_plane)
    assert found.keys() == {"port-closed-while-routed", "budget-blocks-eviction"}
    assert found["budget-blocks-eviction"]["file"] is None
    assert faults(control_plane, "-l", "app=web").keys() == found.keys()
    assert faults(control_plane, "-l", "app=other") == {}
    one = control_plane.lameduck("check", "--cluster", "--format=json", "-l", "app=other").json
    assert (one["workloads"], one["containers"]) == (1, 1)
    assert sum(each["containers"] for each in one["unknown_programs"]) <= 1
    shown = control_plane.lameduck("check", "--cluster", "--notes", *consent)
    assert (shown.status, SECRET in shown.said, "kubectl patch" in shown.said) == (1, False, True)
    reader = control_plane.reader(tmp_path, "deployments")
    blind = lameduck("check", "--cluster", "--format=json", f"--kubeconfig={reader}")
    problems = " ".join(f"{each['file']}: {each['message']}" for each in blind.json["problems"])
    assert (blind.status, "services: there is no right" in problems) == (2, True)
    assert "cronjobs: there is no right" in problems

    commands = control_plane.lameduck("check", "--cluster", "--diff", "--unsafe-fixes").stdout
    subprocess.run(["sh", "-ec", commands], check=True)
    assert faults(control_plane) == {}


def test_it_sees_an_injected_sidecar_and_the_real_node(control_plane):
    spot = control_plane.add_node(labels={"cloud.google.com/gke-spot": "true"})
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 20}}}}
    pod = control_plane.pod("web", grace=60, container=hook, **spot.home)
    control_plane.start(workload(pod, 0, "StatefulSet", updateStrategy={"type": "RollingUpdate"}))
    # As an injector would have it: the controller's pod, with a container more.
    pod["metadata"] |= {"name": "web-0", "finalizers": []}
    pod["metadata"]["labels"] = {"app": "elsewhere"}
    pod["metadata"]["ownerReferences"] = [owner_for(control_plane)]
    pod["spec"]["containers"].append(
        {"name": "istio-proxy", "image": control_plane.image, "command": ["app", "exit0"]}
    )
    control_plane.start(pod)
    found = faults(control_plane)
    commands = control_plane.lameduck("check", "--cluster", "--diff", "--unsafe-fixes").stdout
    assert {"sidecar-exits-first", "platform-caps-grace"} <= found.keys()
    assert found["sidecar-exits-first"]["object"]["kind"] == "StatefulSet"
    assert "is injected" in json.dumps(found["sidecar-exits-first"])
    assert "containers/1" not in commands


def owner_for(cluster):
    """Named as the StatefulSet, under a UID that its controller leaves alone."""
    cluster.kubectl("create", "configmap", "web")
    uid = cluster.get("configmap/web")["metadata"]["uid"]
    return {
        "apiVersion": "unknown.example/v1",
        "kind": "StatefulSet",
        "name": "web",
        "uid": uid,
        "controller": True,
    }


def test_flags_that_do_not_go_together():
    in_process("check", "--cluster", "--fix").assert_refused("never changes a cluster")
    in_process("check", "--cluster", ".").assert_refused("not both")
    in_process("check", "-n", "shop", ".").assert_refused("--namespace is for --cluster")
