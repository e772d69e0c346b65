"""`rehearse -f --fix`, and the page that shows it."""

import shutil

import pytest
import yaml

from tests.lab.engines import ROOT
from tests.lab.images import PYTHON
from tests.support.browser import opened
from tests.support.cli import lameduck
from tests.support.needs import need_programs
from tests.support.pods import STAYS, pod_of, script, toy_deployment
from tests.support.servers import toy

HOSTILE = "</pre><img src=x onerror=alert(1)>"


def template_in(folder):
    return next(yaml.safe_load_all((folder / "pod.yaml").read_text()))["spec"]["template"]["spec"]


def test_a_swallowed_signal_and_what_it_hid_are_fixed_and_proved(engines, tmp_path):
    objects = toy_deployment(start="", terminationGracePeriodSeconds=3)
    run = engines.rehearse(tmp_path, *objects, flags=["--url=/slow", "--fix"])
    fix = run.json["fix"]
    assert (fix["before"]["verdict"], run.verdict, fix["applied"]) == ("faulty", "clean", True)
    assert fix["before"]["requests"]["lost"] > 0 == run.requests["lost"]
    (app,) = template_in(tmp_path)["containers"]
    assert "exec python3" in app["command"][2]
    # It is what `check` advises, or more if a busy machine has made a request slow.
    assert app["lifecycle"]["preStop"]["sleep"]["seconds"] >= 5
    assert lameduck("check", tmp_path, "--fail-on=warning").status == 0


def test_a_sleep_that_only_hides_a_fault_says_so_and_diff_writes_nothing(engines, tmp_path):
    run = engines.rehearse(
        tmp_path,
        *toy_deployment("--on-stop=exit"),
        flags=["--url=/slow", "--diff", "--connections=fresh"],
    )
    fix = run.json["fix"]
    assert (run.verdict, fix["after"]["verdict"], fix["applied"]) == ("faulty", "clean", False)
    assert [each["rule"] for each in fix["for_the_app"]] == ["exit-with-work-in-flight"]
    assert "preStop" in fix["change"]
    assert "lifecycle" not in template_in(tmp_path)["containers"][0]


def test_nothing_is_written_unless_the_second_run_is_clean(engines, tmp_path):
    app = script("exec /bin/app exit1", ports=[{"containerPort": 8080}])
    run = engines.rehearse(tmp_path, pod_of(app), flags=["--fix"])
    fix = run.json["fix"]
    assert (run.status, fix["after"]["requests"]["lost"], fix["applied"]) == (1, 0, False)
    assert [each["rule"] for each in fix["for_the_app"]] == ["error-exit"]
    assert "preStop" not in (tmp_path / "pod.yaml").read_text()


def test_a_short_grace_period_is_raised(engines, tmp_path):
    pod = pod_of(
        script("trap 'sleep 4; exit 0' TERM; while :; do sleep 1 & wait; done"),
        terminationGracePeriodSeconds=2,
    )
    assert engines.rehearse(tmp_path, pod, flags=["--fix"]).verdict == "clean"
    assert (
        yaml.safe_load((tmp_path / "pod.yaml").read_text())["spec"]["terminationGracePeriodSeconds"]
        > 4
    )


def test_a_hook_whose_shell_the_image_lacks_becomes_a_native_sleep(engines, tmp_path):
    hook = {"preStop": {"exec": {"command": ["bash", "-c", "sleep 1"]}}}
    run = engines.rehearse(tmp_path, pod_of(script(STAYS, lifecycle=hook)), flags=["--fix"])
    assert (run.verdict, "bash" in (tmp_path / "pod.yaml").read_text()) == ("clean", False)


def test_a_chart_gets_a_proved_patch(engines, tmp_path):
    (chart := tmp_path / "chart/templates").mkdir(parents=True)
    (chart.parent / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
    objects = toy_deployment("--takes=0", "--on-stop={{ .Values.mode }}")
    (chart / "pod.yaml").write_text(yaml.safe_dump_all(objects, width=1000))
    need_programs("helm")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/helm").symlink_to(shutil.which("helm"))
    engines.more_programs = tmp_path
    run = engines.lameduck("rehearse", "-f", chart.parent, "--set=mode=drain", "--fix")
    for words in (
        "templates/pod.yaml",
        "preStop",
        "Before FAULTY",
        "After CLEAN",
        "no file to write",
    ):
        assert words in run.said
    assert run.status == 1


def contrast(page, selector):
    return page.evaluate(
        """selector => {
          const light = colour => colour.match(/\\d+/g).slice(0, 3)
            .map(v => ((v / 255 + .055) / 1.055) ** 2.4)
            .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
          const ink = light(getComputedStyle(document.querySelector(selector)).color);
          const paper = light(getComputedStyle(document.body).backgroundColor);
          return Math.max(ink / paper, paper / ink);
        }""",
        selector,
    )


def test_the_page_has_before_beside_after_in_light_and_dark(engines, tmp_path):
    flags = ("--url=/slow", "--diff", "--format=html", f"--image={PYTHON}")
    run = engines.lameduck("rehearse", "-f", ROOT / "examples/pod/web.yaml", *flags)
    (file := tmp_path / "page.html").write_text(run.stdout)
    with opened(file, viewport={"width": 1300, "height": 800}) as page:
        before, after = page.locator(".run").all()
        summary = before.locator("p").first.inner_text()
        lost, sent = (before.locator(each).count() for each in (".request.faulty", ".request"))
        assert summary.startswith(f"{lost} of {sent} requests lost")
        assert (after.locator(".request.faulty").count(), after.locator("rect.hook").count()) == (
            0,
            1,
        )
        assert "SIGTERM" in before.locator(".lane").text_content()
        assert before.bounding_box()["y"] == after.bounding_box()["y"]
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert min(contrast(page, each) for each in ("h1", "b.faulty", "b.clean", ".dim")) > 4.5
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_a_log_stays_text_on_the_page_and_is_there_only_if_asked(tmp_path, port, url):
    command = ["sh", "-c", 'echo "$NOISE"; exec "$@"', "sh", *toy(port)]
    flags = ("rehearse", "--format=html", f"--url={url}")
    assert "onerror" not in lameduck(*flags, "--", *command, env={"NOISE": HOSTILE}).stdout
    run = lameduck(*flags, "--log-lines=99", "--", *command, env={"NOISE": HOSTILE})
    (file := tmp_path / "page.html").write_text(run.stdout)
    with opened(file) as page:
        assert (HOSTILE in page.inner_text("body"), page.locator("img").count()) == (True, 0)
