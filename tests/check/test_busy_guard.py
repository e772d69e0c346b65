import pytest

from tests.support.manifests import autoscaler, container, deployment, faults, obj

WRONG, DOUBTED = "error busy-guard-misconfigured", "warning busy-guard-misconfigured"
LABEL = {"lameduck/busy-guard": "enabled"}


def guarded(*containers, label=LABEL, pod=None, **notes):
    made = deployment(*containers, pod=pod or {})
    meta = made["spec"]["template"]["metadata"]
    meta["labels"] = meta["labels"] | label
    meta["annotations"] = {f"lameduck/{k.replace('_', '-')}": v for k, v in notes.items()}
    return made


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (guarded(), set()),
        (guarded(busy_port="9090", busy_gauge='jobs{a="b"}', retire_path="/quit"), set()),
        (guarded(container(ports=[{"name": "m", "containerPort": 9}]), busy_port="m"), set()),
        (guarded(busy_port="9090", busy_gauge="jobs"), {DOUBTED}),
        (guarded(busy_port="metrics"), {WRONG}),
        (guarded(busy_path="status"), {WRONG}),
        (guarded(retire_path="/quit"), {WRONG}),
        (guarded(max_hold="forever"), {WRONG}),
        (guarded(busy_guage="jobs"), {WRONG}),
        (guarded(pod={"hostNetwork": True}), {WRONG}),
        (guarded(label={"lameduck/busy-guard": "true"}), {WRONG}),
        (guarded(label={}, busy_guard="enabled"), {WRONG}),
        (guarded(label={}, max_hold="1h"), {DOUBTED}),
    ],
)
def test_the_label_and_the_annotations(made, expected):
    assert faults([made]) == expected


@pytest.mark.parametrize(("labels", "expected"), [({}, {DOUBTED}), (LABEL, set())])
def test_the_namespace_must_opt_in_too(labels, expected):
    (made := guarded())["metadata"]["namespace"] = "shop"
    assert faults([made, obj("Namespace", name="shop", meta={"labels": labels})]) == expected


def test_it_cures_a_scale_in():
    celery = container(command=["celery", "worker", "--time-limit=480"])
    assert faults([guarded(celery, label={}), autoscaler()]) == {"warning scale-in-kills-work"}
    assert faults([guarded(celery), autoscaler()]) == set()


@pytest.mark.parametrize(
    ("name", "part", "expected"),
    [
        ("busy-port", "annotations", {DOUBTED}),
        ("node-shutdown", "annotations", {"warning field-misplaced"}),
        ("node-shutdown", "labels", {"warning field-misplaced"}),
    ],
)
def test_what_a_guard_reads_from_a_pod_is_not_silently_ignored_on_the_workload(
    name, part, expected
):
    made, given = guarded(label={}), {f"lameduck/{name}": "8080"}
    made["metadata"][part] = given
    assert faults([made]) == expected
    made["spec"]["template"]["metadata"]["annotations"] = given
    assert "warning field-misplaced" not in faults([made])
