"""A user's own servers, images and platforms in `.lameduck.toml`, and `lameduck servers`."""

import re
import tomllib

import pytest

from lameduck import api
from lameduck.check.config import read_config
from lameduck.model import knowledge
from lameduck.model.platforms import platforms_of
from tests.support.chart import template
from tests.support.cli import in_process
from tests.support.jobs import ROOT
from tests.support.manifests import as_yaml, deployment, faults, mounting, write
from tests.support.needs import need_programs

IMAGE = "registry.acme.example/services/shop/web:7"
DRAIN, CAPS = "warning drain-exceeds-grace", "warning platform-caps-grace"
(EXAMPLE,) = re.findall(r"```toml\n(\[\[server.*?)```", (ROOT / "docs/check.md").read_text(), re.S)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / ".git").mkdir()
    return write(tmp_path, {".lameduck.toml": EXAMPLE})


def faults_with(folder, objects, *flags):
    run = in_process("check", "-", "--format=json", *flags, cwd=folder, stdin=as_yaml(objects))
    serious = (each for each in run.json["findings"] if each["severity"] != "note")
    return {f"{each['severity']} {each['rule']}" for each in serious}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (deployment(image=IMAGE), set()),
        (deployment(image=IMAGE, args=["--linger=60"]), {DRAIN}),
        (deployment(image=IMAGE, env={"ACMED_LINGER": "1m"}), {DRAIN}),
        (mounting({"acmed.yaml": "http: {linger: 60s}"}, image=IMAGE), {DRAIN}),
        (deployment(image=IMAGE, hook=18), {DRAIN}),
        (deployment(image=IMAGE, hook=["sleep", "1"]), {"error hook-needs-missing-program"}),
        (deployment(image="debian", command=["acmed"]), {"error wrong-stop-signal"}),
        (deployment(grace=60, pod={"nodeSelector": {"acme.example/pool": "batch"}}), {CAPS}),
    ],
)
def test_check_uses_the_entries_and_then_forgets_them(folder, objects, expected):
    assert faults(objects) == set()
    assert faults_with(folder, objects) == expected
    assert faults(objects) == set()


def test_an_own_platform_is_chosen_by_the_flag_or_in_the_file(folder):
    assert faults_with(folder, deployment(grace=60), "--platform=acme-batch") == {CAPS}
    write(folder, {".lameduck.toml": f'platforms = ["acme-batch"]\n{EXAMPLE}'})
    assert faults_with(folder, deployment(grace=60)) == {CAPS}


def test_a_live_node_is_matched_to_an_own_platform(folder):
    with knowledge.using(read_config(folder / ".lameduck.toml").knowledge):
        assert [each.name for each in platforms_of({"acme.example/pool": "batch"})] == [
            "acme-batch"
        ]


@pytest.mark.parametrize(
    ("entry", "workload"),
    [
        ('[[server]]\nname = "nginx"', deployment(image="debian", command=["nginx"])),
        ('[[image]]\nname = "nginx"\nstop-signal = "SIGQUIT"', deployment(image="nginx:1.19.4")),
        (
            '[[image]]\nname = "*/distroless/*"\nshell = "busybox"',
            deployment(image="gcr.io/distroless/base", hook="sleep 1"),
        ),
        (
            '[[platform]]\nname = "aci"\ntitle = "our virtual nodes"',
            deployment(grace=60, pod={"nodeName": "virtual-node-aci-linux"}),
        ),
    ],
)
def test_an_own_entry_wins_over_a_built_in_one(folder, entry, workload):
    assert len(faults(workload)) == 1
    assert faults_with(write(folder, {".lameduck.toml": entry}), workload) == set()


def test_each_call_of_the_api_has_its_own_config(folder):
    write(folder, {"web.yaml": deployment(image=IMAGE, args=["--linger=60"])})
    with_entries = api.check(folder / "web.yaml", config=folder / ".lameduck.toml")
    assert with_entries.rules == {"drain-exceeds-grace"}
    assert api.check(folder / "web.yaml").rules == set()


@pytest.mark.parametrize("command", ["rehearse", "watch", "why", "drain", "controller"])
def test_every_command_runs_with_the_entries(folder, monkeypatch, command):
    seen = []

    def callback(**_):
        seen.append(knowledge.server_named("acmed") is not None)

    monkeypatch.setattr(f"lameduck.cli.{command}.command.callback", callback)
    words = {"why": ["pod/web"], "drain": ["node-1"]}.get(command, [])
    in_process(command, *words, cwd=folder)
    in_process(command, *words, f"--config={folder}/.lameduck.toml", cwd=ROOT)
    in_process(command, *words, cwd=ROOT)
    assert seen == [True, True, False]


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ('[[server]]\nname = "a"\ngracefull = []', "'a': there is no setting 'gracefull'; did you"),
        ('[[server]]\nname = "a"\ndrain = "--x"', "[[server]] 'a': drain: Expected `array`"),
        ('[[server]]\nname = "a"\ngraceful = ["TERN"]', "'TERN' is not a signal"),
        ('[[server]]\nname = "a"\ndrain = ["LINGER"]', "needs `config-files`"),
        ('[[server]]\nname = "a"\nabrupt = {SIGTERM = "dies"}', "needs `graceful`"),
        ('[[server]]\nname = "a"\ndrain-limit = "{x}"', "no braces"),
        ('[[server]]\nname = "a"\ndefault-drain = nan', "default-drain: Expected `float` >= 0"),
        ("[[server]]", "[[server]] number 1: Object missing required field `name`"),
        (
            '[server]\nname = "a"',
            "server: Expected `array`, got `object`; write its heading with two",
        ),
        ('[[platforms]]\nname = "a"', "write its heading as [[platform]]"),
        ('[[server]]\nname = "a"\ndrain = ["A_LINGER"]', "write it as $A_LINGER"),
        ('[[server]]\nname = "a"\ndrain = ["${LINGER}"]', "is more than a name"),
        ('[[server]]\nname = "a"\ndrain = ["--linger="]', "is more than a name"),
        ('[[server]]\nname = "a"\nunit = 0', "`unit` must be more than 0"),
        ('[[server]]\nname = "a"\ndefault-drain = "20s"', "write a number of seconds"),
        ('[[server]]\nname = "a"\nruns-on = "jva"', "[[server]] 'a': there is no server 'jva'"),
        ('[[server]]\nname = "a"\n[[server]]\nname = "a"', "two [[server]] entries named 'a'"),
        ('[[server]]\nname = "a"\nconfig-files = {a.yaml = "yaml"}', "that has a dot in quotes"),
        ('[[server]]\nname = "a"\nconfig-files = {a = "yml"}', "it is one of yaml, json"),
        ('[[server]]\nname = "a"\nfail-on = "note"', "'fail-on' belongs at the top of the file"),
        ('[[image]]\nname = "a"\nshell = "sh"', "it is dash, bash, busybox or none"),
        ('[[image]]\nname = "acme/"', "would match nothing"),
        ('[[image]]\nname = "https://acme.test/a"', "would match nothing"),
        ('[[platform]]\nname = "a"\ntitle = "a"\ncap = 0', "`ignores-grace = true`"),
        ('[[image]]\nname = "a"\nserver = "ngnix"', "[[image]] 'a': there is no server 'ngnix'"),
        ('[[image]]\nname = "a"\ntags = "("', "not a regular expression"),
        ('[[image]]\nname = "a"\ntags = "a{99999999999}"', "not a regular expression"),
        ('[[image]]\nname = "a"\ntags = "[[:digit:]]"', "not a regular expression"),
        ('[[image]]\nname = "acme/base:1"', "put its tag in `tags`"),
        ('[[image]]\nname = "Acme/base"', "lower case"),
        ('[[platform]]\nname = "a"', "needs a `title`"),
        ('platform = "aci"\n[[platform]]\nname = "a"', "`platforms = ...`"),
        ('platform = "gke-sopt"', "'gke-sopt' is not one of the platforms"),
        ('routing-delay = "soon"', "routing-delay: 'soon' is not a duration"),
        ('fail-on = "warn"', "fail-on: Invalid enum value 'warn'"),
        ("exclude = []".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_cause(folder, config, says):
    write(folder, {".lameduck.toml": config})
    in_process("servers", cwd=folder).assert_refused(".lameduck.toml", says)


def test_servers_lists_own_and_built_in_entries(folder):
    text = in_process("servers", cwd=folder).stdout
    assert re.search(r"^acmed +SIGUSR1 +--linger +20s$", text, re.MULTILINE)
    assert {"gunicorn", "acme-base", "acme-batch", "gke-spot"} <= set(text.split())
    assert max(map(len, text.splitlines())) <= 80
    data = in_process("servers", "acme-batch", "--format=json", cwd=folder).json
    platforms = tomllib.loads(EXAMPLE)["platform"]
    assert data == {"schema": 1, "servers": [], "images": [], "platforms": platforms}


def test_a_printed_entry_is_the_toml_that_it_was_read_from():
    folder = ROOT / "src/lameduck/model/knowledge/servers"
    source = "".join((folder / f"{name}.toml").read_text() for name in knowledge.SERVER_FILES)
    for entry in tomllib.loads(source)["server"]:
        assert tomllib.loads(in_process("servers", entry["name"]).stdout) == {"server": [entry]}


def test_a_mistyped_server_gets_a_suggestion():
    in_process("servers", "gunicron").assert_refused("Did you mean gunicorn?")


def test_the_servers_page_is_current():
    page = in_process("servers", "--format=markdown", cwd=ROOT).stdout
    assert (ROOT / "docs/servers.md").read_text() == page, "run `make docs`"


@pytest.mark.parametrize("persistence", ["true", "false"])
def test_the_chart_gives_the_controller_the_file(folder, persistence):
    need_programs("helm")
    flags = f"--set-file=config={folder}/.lameduck.toml", f"--set=persistence.enabled={persistence}"
    objects = {each["kind"]: each for each in template(*flags)}
    pod = (objects.get("Deployment") or objects["StatefulSet"])["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    config_map = objects["ConfigMap"]
    assert config_map["data"] == {"lameduck.toml": EXAMPLE}
    volume = {"name": "config", "configMap": {"name": config_map["metadata"]["name"]}}
    assert volume in pod["spec"]["volumes"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert f"--config={mounts['config']}/lameduck.toml" in container["args"]
    assert "checksum/config" in pod["metadata"]["annotations"]
