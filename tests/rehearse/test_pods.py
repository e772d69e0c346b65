"""`rehearse -f` and `--image`, on real Docker and Podman."""

import base64
import json
import signal

import pytest

from tests.lab.catalogue import FAILED_HOOKS, KUBELET, with_time_to_spare
from tests.lab.images import APP, BARE
from tests.support.cli import Background, lameduck, wait_until
from tests.support.pods import STAYS, named, pod_of, script, toy_deployment

PASSWORD = "hunter2-hunter2"
SECRET = named("Secret", "db", data={"password": base64.b64encode(PASSWORD.encode()).decode()})


def log_of(run, number=0):
    assert run.status != 2, run.stderr
    return run.json["containers"][number]["log"]


def engines_and_pods():
    """`make test` runs one pod of each kind, on both engines or on Docker. The rest are slow."""
    on_both = ("clean", "pid1-no-handler", "hook-3-drain-5", "native-sidecar")
    on_docker = (
        *("shell-stays-pid1", "hook-overrun-slow-app", "hook-waits-pid1-busy", "grace-0"),
        *("hook-missing-binary", "hook-sleep-action", "hook-http-wrong-port", "plain-sidecar"),
    )
    for engine, kept in (("docker", on_both + on_docker), ("podman", on_both)):
        for name in KUBELET:
            yield pytest.param(engine, name, marks=[] if name in kept else pytest.mark.stacks)


@pytest.mark.parametrize(("engine", "name"), list(engines_and_pods()), indirect=["engine"])
def test_each_pod_ends_as_it_did_under_the_kubelet(engine, tmp_path, name):
    run = engine.rehearse(tmp_path, with_time_to_spare(name))
    codes = [each["exit_code"] for each in run.json["containers"]]
    assert codes == [code for _, code in KUBELET[name]]
    assert bool(run.container["hook"] and run.container["hook"]["failed"]) == (name in FAILED_HOOKS)
    assert (run.verdict == "faulty") == (name in FAILED_HOOKS or bool({1, 137} & set(codes)))


def test_the_whole_pod_is_reproduced(engine, tmp_path):
    shared = {"name": "shared", "mountPath": "/shared"}
    inner = {"name": "shared", "mountPath": "/inner", "subPath": "inner"}
    sidecar = script(
        "cat /shared/order >/shared/seen; sleep 1; exec /bin/app exit0 9090",
        name="proxy",
        restartPolicy="Always",
        volumeMounts=[shared],
        startupProbe={"tcpSocket": {"port": 9090}},
    )
    app = script(
        "echo $(GREETING) '$$(GREETING)' $FROM_colour $(id -u):$(id -G);"
        "echo ${#PASSWORD} $PASSWORD;"
        "cat /shared/seen /inner/file /etc/one.conf /config/renamed; wc -c </secret/password;"
        "wget -qO- 127.0.0.1:9090; echo; ip a | grep -c $IP/; pwd; ps | grep -c 'exit[0] 9090';"
        f"touch /x 2>&1; trap 'exit 0' TERM; touch /shared/up; {STAYS}",
        workingDir="/shared",
        env=[
            {"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "GREETING", "value": "hello-$(WHO)"},
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
        ],
        envFrom=[{"prefix": "FROM_", "configMapRef": {"name": "settings"}}],
        volumeMounts=[
            *(shared, inner),
            {"name": "config", "mountPath": "/config"},
            {"name": "config", "mountPath": "/etc/one.conf", "subPath": "renamed"},
            {"name": "secret", "mountPath": "/secret"},
        ],
        securityContext={"readOnlyRootFilesystem": True},
        lifecycle={"postStart": {"exec": {"command": ["touch", "/shared/started"]}}},
        readinessProbe={"exec": {"command": ["ls", "/shared/started", "/shared/up"]}},
    )
    items = [{"key": "line", "path": "renamed"}]
    pod = pod_of(
        app,
        initContainers=[
            script(
                "echo first >/shared/order; echo nested >/shared/inner/file",
                name="init",
                volumeMounts=[shared],
            ),
            sidecar,
        ],
        shareProcessNamespace=True,
        securityContext={"runAsUser": 1234, "runAsGroup": 5, "fsGroup": 77},
        volumes=[
            {"name": "shared", "emptyDir": {}},
            {"name": "config", "configMap": {"name": "settings", "items": items}},
            {"name": "secret", "secret": {"secretName": "db", "defaultMode": 0o400}},
        ],
    )
    settings = named("ConfigMap", "settings", data={"colour": "red", "line": "a line\n"})
    run = engine.rehearse(tmp_path, pod, settings, SECRET, flags=["--log-lines=20"])
    assert log_of(run) == [
        *("hello-web $(GREETING) red 1234:5 77", "15 ***", "first", "nested", "a line", "a line"),
        *("15", "ok", "1", "/shared", "1", "touch: /x: Read-only file system"),
    ]
    assert (run.verdict, run.json["not_reproduced"]) == ("clean", [])
    assert PASSWORD not in run.said


def test_an_empty_dir_hides_what_the_image_has_there(engine, tmp_path):
    image = engine.image_from(tmp_path, "COPY Dockerfile /data/from-the-image")
    app = script(
        f"touch /tmp/a /data/b; ls /data /tmp; {STAYS}",
        image=image,
        volumeMounts=[{"name": each, "mountPath": f"/{each}"} for each in ("data", "tmp")],
        securityContext={"readOnlyRootFilesystem": True},
    )
    pod = pod_of(app, volumes=[{"name": each, "emptyDir": {}} for each in ("data", "tmp")])
    log = log_of(engine.rehearse(tmp_path, pod, flags=["--log-lines=9"]))
    assert [line for line in log if line] == ["/data:", "b", "/tmp:", "a"]


def test_a_secret_inside_a_file_or_a_url_is_hidden_too(engines, tmp_path):
    secret = named("Secret", "db", stringData={"FILE": json.dumps({"pw": PASSWORD})})
    app = script(
        f"echo $FILE | cut -d: -f2; echo $DATABASE; {STAYS}",
        envFrom=[{"secretRef": {"name": "db"}}],
        env=[{"name": "DATABASE", "value": "postgres://bob:swordfish@db/shop"}],
    )
    run = engines.rehearse(tmp_path, pod_of(app), secret, flags=["--log-lines=2"])
    assert log_of(run) == [' "***"}', "postgres://***@db/shop"]


def test_the_host_is_given_only_on_request(engine, tmp_path):
    (tmp_path / "private").touch()
    app = script(
        f"ls /host; ip link | grep -c ' docker0:'; grep CapEff /proc/self/status; {STAYS}",
        volumeMounts=[{"name": "host", "mountPath": "/host"}],
        securityContext={"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "KILL"]}},
    )
    pod = pod_of(
        app, hostNetwork=True, volumes=[{"name": "host", "hostPath": {"path": str(tmp_path)}}]
    )
    run = engine.rehearse(tmp_path, pod, flags=["--log-lines=9"])
    assert log_of(run) == ["0", "CapEff:\t0000000000000020"]
    for words in ("hostPath", "hostNetwork", "NET_ADMIN"):
        assert words in " ".join(run.json["not_reproduced"])
    allowed = engine.rehearse(tmp_path, pod, flags=["--log-lines=9", "--allow-host-access"])
    assert log_of(allowed) == ["pod.yaml", "private", "1", "CapEff:\t0000000000001020"]


def test_a_manifest_cannot_get_privilege_or_leave_a_volume(engines, tmp_path):
    app = script(
        f"mount -t tmpfs x /tmp 2>&- || echo denied; {STAYS}", securityContext={"privileged": True}
    )
    assert log_of(engines.rehearse(tmp_path, pod_of(app), flags=["--log-lines=1"])) == ["denied"]
    app["volumeMounts"] = [{"name": "data", "mountPath": "/data", "subPath": "../.."}]
    pod = pod_of(app, volumes=[{"name": "data", "emptyDir": {}}])
    engines.rehearse(tmp_path, pod).assert_refused("subPath must be a relative path")


def test_the_image_s_own_stop_signal_entrypoint_and_port(engine, tmp_path):
    image = engine.image_from(tmp_path, 'ENTRYPOINT ["/bin/app"]', "STOPSIGNAL USR2", "EXPOSE 8080")
    run = engine.lameduck("rehearse", "--format=json", "--image", image, "--", "retire:1")
    assert (run.container["signal"], run.container["exit_code"]) == ("SIGUSR2", 0)
    assert run.errors == {"port-closed-while-routed"}


@pytest.mark.parametrize("sees_processes", [True, False])
def test_a_refusal_is_a_refusal_even_behind_the_port_proxy(engines, tmp_path, sees_processes):
    app = {
        "name": "app",
        "image": BARE,
        "command": ["/bin/app", "drain:2"],
        "ports": [{"containerPort": 8080}],
    }
    run = engines.rehearse(tmp_path, pod_of(app), sees_processes=sees_processes)
    assert run.errors == {"port-closed-while-routed"}
    assert run.requests["outcomes"]["refused"] >= max(1, run.requests["lost"] - 1)
    assert ("port proxy" in " ".join(run.json["untested"])) is not sees_processes
    finding = run.finding("port-closed-while-routed")
    assert (finding["object"]["name"], finding["file"]) == ("web", f"{tmp_path}/pod.yaml")


def test_a_port_that_is_not_http_is_no_fault(engines, tmp_path):
    app = script("exec tini -- nc -ll -p 5432 -e echo hello", ports=[{"containerPort": 5432}])
    run = engines.rehearse(tmp_path, pod_of(app))
    assert (run.json["loss_observed"], "port 5432" in run.json["untested"][0]) == (False, True)
    assert (run.verdict, run.errors) == ("inconclusive", set())
    assert "listens on port 5432 and got no traffic" in run.json["reasons"][0]


def test_a_pod_with_no_url_is_judged_as_with_one(engines, tmp_path):
    objects = toy_deployment("--takes=0", "--on-stop=exit")
    run = engines.rehearse(tmp_path, *objects, flags=["--fix"])
    fix = run.json["fix"]
    assert (run.status, fix["applied"], fix["after"]["verdict"]) == (1, False, "faulty")


def test_a_backend_that_stops_before_its_proxy(engines, tmp_path):
    deployment, toy = toy_deployment("--delay=2", "--backend=9090")
    backend = {"name": "backend", "image": BARE, "command": ["/bin/app", "exit0", "9090"]}
    deployment["spec"]["template"]["spec"]["containers"].append(backend)
    run = engines.rehearse(tmp_path, deployment, toy, flags=["--url=/slow", "--diff"])
    assert run.errors == {"sidecar-exits-first"}
    assert run.json["fix"]["after"]["verdict"] == "clean"


@pytest.mark.parametrize(
    ("app", "flags", "words"),
    [
        ({"image": "lab.local/none:1"}, [], "has no image lab.local/none:1, and pulling it failed"),
        ({"securityContext": {"runAsNonRoot": True}}, [], "the kubelet would not start app"),
        ({"command": ["/nothing"]}, [], "cannot start app"),
        ({"command": ["sh", "-c", "echo boom; exit 3"]}, [], "app exited with code 3"),
        ({"readinessProbe": {"httpGet": {"port": 1}}}, ["--start-timeout=1"], "never became ready"),
        (
            {"lifecycle": {"postStart": {"exec": {"command": ["false"]}}}},
            [],
            "postStart hook failed",
        ),
    ],
)
def test_what_cannot_start_is_refused(engine, tmp_path, app, flags, words):
    engine.rehearse(tmp_path, pod_of(script(STAYS) | app), flags=flags).assert_refused(words)


def test_what_cannot_work_here_can_be_overridden(engines, tmp_path):
    reference = {"secretKeyRef": {"name": "db", "key": "password"}}
    app = script(
        f"echo ${{#KEY}}; cat /data/file; {STAYS}",
        image="${IMAGE}",
        env=[{"name": "KEY", "valueFrom": reference}],
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    pod = pod_of(app, initContainers=[script("exit 9", name="migrate")], volumes=[claim])
    (tmp_path / "file").write_text("mine")
    flags = ["--env=KEY=abc", f"--image={APP}", f"--volume=data={tmp_path}", "--log-lines=2"]
    engines.rehearse(tmp_path, pod, flags=flags).assert_refused("migrate exited with code 9")
    assert log_of(engines.rehearse(tmp_path, pod, flags=[*flags, "--without=migrate"])) == [
        "3",
        "mine",
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(engine, tmp_path, number):
    def ours(*listing):
        return [line for line in engine.run(engine.chosen, *listing).split() if stem in line]

    name = f"left{number}{engine.chosen}"
    app = script(STAYS, name=name, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    (tmp_path / "pod.json").write_text(
        json.dumps(pod_of(app, volumes=[{"name": "data", "emptyDir": {}}]))
    )
    flags = ("rehearse", f"--filename={tmp_path}/pod.json", "--stop-after=100")
    with Background(*flags, prefix=engine.entering()) as run:
        stem = name
        stem = wait_until(lambda: ours("ps", "--format={{.Names}}"), 60, 0.3)[0].removesuffix(
            f"-{name}"
        )
        assert ours("volume", "ls", "--quiet")
        run.innermost.send_signal(number)
        assert run.wait().status == 130 or number == signal.SIGKILL
        everything = (("ps", "--all", "--format={{.Names}}"), ("volume", "ls", "--quiet"))
        wait_until(
            lambda: not any(ours(*each) for each in everything),
            60 * (number == signal.SIGKILL),
            0.3,
        )


def refusal_of(folder, *objects, flags=()):
    (folder / "pod.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
    nothing = {"PATH": str(folder), "DOCKER_HOST": f"unix://{folder}/none", "CONTAINER_HOST": ""}
    return lameduck("rehearse", "-f", folder / "pod.json", *flags, env=nothing)


def test_no_engine(tmp_path):
    run = refusal_of(tmp_path, pod_of(script(STAYS)))
    run.assert_refused("no container engine", "cannot reach docker", "podman is not installed")


@pytest.mark.costly
@pytest.mark.parametrize(
    ("others", "flags", "words"),
    [
        ([], [], "needs the Secret db, which is not in these files"),
        ([named("Secret", "db", stringData={"other": PASSWORD})], [], "has no key password"),
        ([named("Secret", "db", data={"password": f"{PASSWORD}!"})], [], "must be base64"),
        ([SECRET, pod_of(script(STAYS)) | {"metadata": {"name": "b"}}], [], "Pod/web and Pod/b"),
        ([SECRET], ["deploy/web"], "no workload deploy/web, only Pod/web"),
        ([SECRET], ["--without=nobody"], "no container nobody"),
        ([SECRET], ["--url=/slow"], "--port"),
        ([SECRET], ["--fix", "--grace=3"], "leave out --grace"),
        ([SECRET], ["--trigger=rollout"], "--trigger goes with KIND/NAME, not -f"),
    ],
)
def test_what_the_files_lack_is_named(tmp_path, others, flags, words):
    env = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]
    run = refusal_of(tmp_path, pod_of(script(STAYS, env=env)), *others, flags=flags)
    run.assert_refused(words)
    assert PASSWORD not in run.said
