"""The docs' commands and links, the manual's index, and the generated page of flags."""

import re
import runpy
import shlex
import shutil
from itertools import pairwise

import click
import pytest

from lameduck.cli import main
from tests.support.chart import CHART, helm
from tests.support.cli import in_process, lameduck
from tests.support.jobs import ROOT
from tests.support.needs import need_programs

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


def commands(program):
    for page in PAGES:
        for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
            for line in block.replace("\\\n", " ").splitlines():
                if (line := line.removeprefix("$ ")).startswith(f"{program} "):
                    yield line


def words_of(line):
    return shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]


@pytest.mark.costly
@pytest.mark.parametrize("line", [each for each in commands("lameduck") if "# exits" in each])
def test_a_local_command_exits_as_it_says(line):
    assert lameduck(*words_of(line), cwd=ROOT).status == int(line[-1])


def test_the_developer_s_guide_shows_what_check_really_prints(tmp_path):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "guide")
    guide = (ROOT / "docs/guides/developer.md").read_text()
    statuses = []
    for kind, block in re.findall(r"```(console|toml)\n(.*?)```", guide, re.DOTALL):
        if kind == "toml":
            (folder / ".lameduck.toml").write_text(block)
        for line, shown in re.findall(r"^\$ (lameduck check .*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            run = in_process(*words_of(line), cwd=folder)
            for passage in re.split(r"^\.\.\.$", shown, flags=re.MULTILINE):
                assert " ".join(passage.split()) in run.said, line
            statuses.append(run.status)
    assert statuses == [1, 1, 0, 0]


def test_every_command_has_only_real_flags():
    context = click.Context(main)
    for name, *words in map(words_of, commands("lameduck")):
        known = {flag for option in main.get_command(context, name).params for flag in option.opts}
        own = words[: words.index("--")] if "--" in words else words
        assert {each.partition("=")[0] for each in own if re.match("--?[a-zA-Z]", each)} <= known


@pytest.mark.costly
def test_every_value_of_the_chart_renders():
    need_programs("helm")
    for words in map(words_of, commands("helm")):
        pairs = [each for each in pairwise(words) if each[0] in ("--set", "-f")]
        given = [
            (f, ROOT / v if f == "-f" else v.replace("QUEUE_URL", "https://q")) for f, v in pairs
        ]
        assert "kind: Deployment" in helm("template", CHART, *(w for pair in given for w in pair))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        found = page.parent / (target or page.name)
        assert found.exists(), target
        headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]


def test_the_index_links_to_every_page_of_the_manual():
    index = ROOT / "docs/README.md"
    linked = {index.parent / each for each in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(MANUAL) - linked == {index}


def test_the_page_of_flags_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/cli.py"))["page"]()
    assert (ROOT / "docs/cli.md").read_text() == generated, "run `make docs`"


def test_the_page_of_flags_has_a_row_for_every_flag():
    sections = re.split(r"^## (.*)\n", (ROOT / "docs/cli.md").read_text(), flags=re.MULTILINE)
    text_of = dict(zip(sections[1::2], sections[2::2], strict=True))
    context = click.Context(main)
    for name in main.list_commands(context):
        cells = " ".join(re.findall(r"^\| `(-.*?)` \|", text_of[name], re.MULTILINE))
        params = main.get_command(context, name).params
        options = [each for each in params if isinstance(each, click.Option) and not each.hidden]
        assert {flag for each in options for flag in each.opts} <= set(re.split("[ ,]", cells))
