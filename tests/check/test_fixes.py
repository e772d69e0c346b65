import copy
import json
import re
import subprocess

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lameduck.check.rules import MODULES
from lameduck.model.rules import RULES
from lameduck.output.rules import example_of
from tests.support.cli import in_process
from tests.support.manifests import (
    GRACE,
    as_yaml,
    container,
    deployment,
    fixed,
    mounting,
    service,
    summary,
    write,
)
from tests.support.manifests import report as check_of
from tests.support.needs import need_programs

BEFORE = """\
# The shop.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
    template:
        metadata:
            labels: {app: web}
        spec:
            # One is enough.
            containers:
              - name: web
                image: 'shop/web:1'   # pinned
                # Ports follow.
                ports: [{containerPort: 8080}]

---
""" + as_yaml(service())
AFTER = BEFORE.replace("        spec:\n", f"        spec:\n            {GRACE}: 35\n").replace(
    "# pinned\n",
    """# pinned
                lifecycle:
                    preStop:
                        sleep:
                            seconds: 5
""",
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "web.yaml"


def left(result):
    return summary(each.finding for each in result.diagnostics)


def pod_spec(data):
    return next(each for each in yaml.safe_load_all(data) if each["kind"] == "Deployment")["spec"][
        "template"
    ]["spec"]


@pytest.mark.parametrize(
    ("newline", "encoding"),
    [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-8"), ("\r", "utf-8")],
)
def test_a_fix_keeps_comments_indentation_line_ends_and_encoding(file, newline, encoding):
    def saved(text):
        return text.replace("shop.", "café.").replace("\n", newline).encode(encoding)

    data, result = fixed(file, saved(BEFORE))
    assert (data, result.fixed, left(result)) == (saved(AFTER), 1, set())


@pytest.mark.parametrize("rule", MODULES)
def test_a_fix_that_is_offered_cures_its_rule_and_a_second_run_changes_nothing(file, rule):
    faulty = "".join(
        line[1:] for line in example_of(RULES[rule]).splitlines(True) if line[0] != "+"
    )
    data, result = fixed(file, faulty, unsafe=True)
    if data != faulty.encode():
        assert left(result) == set()
    assert not any(each.fix or each.fix_refused for each in result.diagnostics)
    assert fixed(file, data, unsafe=True)[0] == data


@pytest.mark.parametrize(
    "workload",
    [
        deployment(command=["sh", "-c", "serve"]),
        deployment(hook=["drain --wait"]),
        deployment(grace=0),
        deployment(hook=900),
    ],
    ids=["exec", "a dead hook", "a grace of 0", "a very long grace"],
)
def test_a_fix_that_could_change_behaviour_must_be_asked_for(file, workload):
    assert fixed(file, workload)[0] == as_yaml(workload).encode()
    assert left(fixed(file, workload, unsafe=True)[1]) == set()


def test_one_fix_uncovers_the_next(file):
    data, result = fixed(
        file, [deployment(command=["sh", "-c", "a; serve"]), service()], unsafe=True
    )
    (web,) = pod_spec(data)["containers"]
    assert (web["command"][2], "lifecycle" in web, result.fixed) == ("a; exec serve", True, 2)


def test_a_mounted_script_is_fixed_in_its_config_map(file):
    objects = mounting({"start": "#!/bin/sh\nserve --check\nserve\n"}, command=["/etc/web/start"])
    data, _ = fixed(file, objects, unsafe=True)
    assert (
        next(yaml.safe_load_all(data))["data"]["start"] == "#!/bin/sh\nserve --check\nexec serve\n"
    )


def test_an_old_cluster_gets_an_exec_sleep_only_where_the_image_has_one(file):
    def hook(image, **options):
        data, _ = fixed(file, [deployment(image=image), service()], version=(1, 28), **options)
        return pod_spec(data)["containers"][0].get("lifecycle")

    sleep = {"preStop": {"exec": {"command": ["sleep", "5"]}}}
    assert (hook("python:3.12"), hook("shop/web"), hook("shop/web", unsafe=True)) == (
        sleep,
        None,
        sleep,
    )
    assert hook("gcr.io/distroless/static", unsafe=True) is None


def test_no_hook_is_added_beside_a_misspelt_one(file):
    lifecycle = {"prestop": {"sleep": {"seconds": 5}}}
    data, _ = fixed(file, [deployment(lifecycle=lifecycle), service()])
    assert pod_spec(data)["containers"][0]["lifecycle"] == lifecycle


def test_no_hook_is_added_where_the_platform_rejects_hooks(file):
    objects = [deployment(), service()]
    assert fixed(file, objects, platform="aci", unsafe=True)[0] == as_yaml(objects).encode()


def test_the_grace_is_not_raised_past_the_platforms_cap(file):
    data, result = fixed(file, [deployment(), service()], platform="gke-spot")
    assert (GRACE in pod_spec(data), left(result)) == (False, set())


def test_no_fix_is_offered_where_the_platform_leaves_no_room_for_the_sleep():
    objects = [deployment(grace=120, args=["--drain-timeout=118s"]), service()]
    fixes = {e.finding.rule: e.fix for e in check_of(objects, platform="ec2-spot").diagnostics}
    assert fixes["port-closed-while-routed"] is None


def test_the_other_containers_sleep_too(file):
    data, _ = fixed(file, [deployment(container("logs")), service()])
    assert all("lifecycle" in each for each in pod_spec(data)["containers"])


def test_a_fix_that_would_cause_another_fault_is_not_applied(file):
    objects = [deployment(container("auth-proxy", hook="echo bye")), service()]
    data, result = fixed(file, objects)
    assert data == as_yaml(objects).encode()
    assert "it would cause sidecar-exits-first" in [each.fix_refused for each in result.diagnostics]


def test_a_field_that_is_shared_through_an_anchor_is_left_alone(file):
    text = BEFORE.replace("        spec:\n", "        spec: &pod\n").replace(
        "\n---", "x-copy: *pod\n---"
    )
    data, result = fixed(file, text)
    assert data == text.encode()
    assert "anchor" in result.diagnostics[0].fix_refused


def test_a_link_and_a_mode_survive_and_a_read_only_file_is_not_replaced(tmp_path):
    real, link = write(tmp_path, {"real.txt": BEFORE}) / "real.txt", tmp_path / "web.yaml"
    link.symlink_to(real)
    real.chmod(0o440)
    assert "read-only" in in_process("check", link, "--fix").stderr
    real.chmod(0o640)
    assert in_process("check", link, "--fix").status == 0
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (
        True,
        0o640,
        AFTER,
    )
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.costly
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_diff_changes_nothing_and_patch_applies_it(file, newline):
    need_programs("patch")
    text = (
        BEFORE.replace("web}", "api}").replace("app: web", "app: api") + "---\n" + BEFORE.rstrip()
    )
    before = text.replace("\n", newline).encode()
    wanted, _ = fixed(file, before)
    file.write_bytes(before)
    diff = subprocess.run(
        ["lameduck", "check", "--diff", file.name], cwd=file.parent, capture_output=True
    ).stdout
    assert file.read_bytes() == before
    subprocess.run(
        ["patch", "--binary", "--fuzz=0", "-p0"], input=diff, cwd=file.parent, check=True
    )
    assert file.read_bytes() == wanted


def dumped(objects, style):
    if style["json"]:
        return json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": objects}, indent=style["json"] - 1 or None
        )
    options = {key: style[key] for key in ("indent", "width", "default_flow_style", "sort_keys")}
    text = yaml.safe_dump_all(objects, **options)
    return re.sub(r"(?m)^(.*(?:: \w+|:))$", r"\1  # kept", text) if style["comments"] else text


STYLES = st.fixed_dictionaries(
    {
        "json": st.sampled_from([0, 0, 0, 1, 3]),
        "indent": st.integers(2, 5),
        "width": st.sampled_from([40, 4000]),
        "default_flow_style": st.sampled_from([False, False, None, True]),
        "sort_keys": st.booleans(),
        "comments": st.booleans(),
    }
)
LIFECYCLES = st.sampled_from(
    [
        {},
        {"lifecycle": None},
        {"lifecycle": {}},
        {"lifecycle": {"postStart": {"sleep": {"seconds": 1}}}},
    ]
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STYLES, LIFECYCLES, st.sampled_from([None, 45]), st.booleans(), st.booleans())
@pytest.mark.slow
def test_a_fix_changes_nothing_but_its_target(
    file, style, lifecycle, grace, misplaced, final_newline
):
    stray = {GRACE: 60} if misplaced and grace is None else {}
    web = deployment(
        grace=grace, command=["sh", "-c", "cd /app\nserve"], env={"A": "y"}, **lifecycle, **stray
    )
    objects = copy.deepcopy([service(), deployment(name="other", labels={"app": "other"}), web])
    text = dumped(objects, style)
    text = text if final_newline else text.rstrip("\n")

    data, result = fixed(file, text, unsafe=True)

    spec = objects[2]["spec"]["template"]["spec"]
    main = spec["containers"][0]
    spec[GRACE] = main.pop(GRACE, grace or 30) + 5
    main["command"][2] = "cd /app\nexec serve"
    main["lifecycle"] = {**(main.get("lifecycle") or {}), "preStop": {"sleep": {"seconds": 5}}}
    assert (
        json.loads(data)["items"] if style["json"] else list(yaml.safe_load_all(data))
    ) == objects
    assert left(result) == set()
    assert data.count(b"# kept") == text.count("# kept")
    if not style["json"] and style["default_flow_style"] is False:
        lines = iter(data.decode().splitlines())
        untouched = [
            line for line in text.splitlines() if not re.search("serve|Grace|lifecycle", line)
        ]
        assert all(line in lines for line in untouched), "every other line, and in the same order"
    assert fixed(file, data, unsafe=True)[0] == data


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda data: json.dumps(data, indent=4)])
def test_each_item_of_a_list_is_fixed_in_place(file, dump):
    other = json.loads(json.dumps([deployment(), service()]).replace("web", "api"))
    before = dump({"apiVersion": "v1", "kind": "List", "items": [deployment(), service(), *other]})
    file.write_text(before)
    assert in_process("check", "--fix", "--format=json", file).json["fixed"] == 2
    expected = yaml.safe_load(before)
    for item in expected["items"][::2]:
        spec = item["spec"]["template"]["spec"]
        spec[GRACE] = 35
        spec["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
    assert yaml.safe_load(file.read_text()) == expected


@pytest.mark.parametrize("fault", [{"args": ["--drain-timeout=900s"]}, {"hook": 900}])
def test_no_fix_writes_a_field_that_knative_refuses(file, fault):
    web = deployment(spec={}, **fault) | {"apiVersion": "serving.knative.dev/v1", "kind": "Service"}
    assert fixed(file, web, unsafe=True)[0] == as_yaml(web).encode()


def test_a_misplaced_grace_period_becomes_knatives_timeout_only_as_an_unsafe_fix(file):
    knative = {"apiVersion": "serving.knative.dev/v1", "kind": "Service"}
    web = deployment(spec={}, **{GRACE: 60}) | knative
    assert fixed(file, web)[0] == as_yaml(web).encode()
    expected = deployment(spec={}, pod={"timeoutSeconds": 60}) | knative
    assert yaml.safe_load(fixed(file, web, unsafe=True)[0]) == expected
