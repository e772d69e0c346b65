"""`check --inspect-images`, on real Docker and Podman."""

import yaml

from tests.lab.images import APP, BARE
from tests.support.pods import pod_of

# As the official database images start.
ENTRYPOINT = """#!/bin/sh
set -e
_main() {
  if [ "$1" = init ]; then echo once; fi
  exec "$@"
}
if [ "$0" != sourced ]; then
  _main "$@"
fi
"""


def errors_in(engine, folder, *flags, **containers):
    pod = pod_of(*({"name": name, **fields} for name, fields in containers.items()))
    (folder / "pod.yaml").write_text(yaml.safe_dump(pod))
    run = engine.lameduck("check", folder / "pod.yaml", "--format=json", *flags)
    serious = (each for each in run.json["findings"] if each["severity"] != "note")
    return {each["container"]: (each["rule"], each["severity"]) for each in serious}


def hooked(image, *command, **fields):
    return {
        "image": image,
        "lifecycle": {"preStop": {"exec": {"command": list(command)}}},
        **fields,
    }


def test_a_hook_s_missing_program(engine, tmp_path):
    containers = {
        "bare": hooked(BARE, "sleep", "5"),
        "linked": hooked(APP, "/bin/sleep", "5"),
        "bash": hooked(APP, "bash", "-c", "sleep 5"),
        "inner": hooked(APP, "sh", "-c", "echo bye; curl -m 1 localhost/quit"),
        "guarded": hooked(APP, "sh", "-c", "command -v curl && curl -m 1 localhost/quit"),
        "mounted": hooked(
            BARE, "/tools/drain", volumeMounts=[{"name": "t", "mountPath": "/tools"}]
        ),
    }
    assert errors_in(engine, tmp_path, **containers) == {}
    missing = "hook-needs-missing-program"
    assert errors_in(engine, tmp_path, "--inspect-images", **containers) == {
        "bare": (missing, "error"),
        "bash": (missing, "error"),
        "inner": (missing, "warning"),
    }


def test_the_entrypoint_and_the_stop_signal(engine, tmp_path):
    (tmp_path / "good.sh").write_text(ENTRYPOINT)
    (tmp_path / "bad.sh").write_text("#!/bin/sh\ntouch /ran\nnginx -g 'daemon off;'\n")
    lines = ("COPY --chmod=755 *.sh /bin/", 'ENTRYPOINT ["good.sh"]', 'CMD ["nginx"]')
    plain, quits = (engine.image_from(tmp_path, *lines, *more) for more in ((), ["STOPSIGNAL 3"]))
    reset = engine.image_from(tmp_path, *lines, 'ENTRYPOINT [""]', 'CMD ["bad.sh"]')
    containers = {
        "reset": {"image": reset},
        "term": {"image": plain, "command": ["nginx"]},
        "quit": {"image": quits},
        "script": {"image": quits, "command": ["/bin/bad.sh"]},
    }
    assert errors_in(engine, tmp_path, "--inspect-images", **containers) == {
        "reset": ("signal-swallowed", "error"),
        "term": ("wrong-stop-signal", "error"),
        "script": ("signal-swallowed", "error"),
    }


def test_an_image_that_cannot_be_had_is_not_passed(engines, tmp_path):
    (tmp_path / "pod.yaml").write_text(
        yaml.safe_dump(pod_of({"name": "a", "image": "lab.local/no"}))
    )
    run = engines.lameduck("check", tmp_path, "--inspect-images")
    assert (run.status, "lab.local/no: not inspected" in run.said) == (2, True)
