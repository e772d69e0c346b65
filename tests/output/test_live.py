"""The live displays and tables, on terminals and pipes that the tests make."""

import asyncio
import errno
import io
import re
import sys

import pytest

from lameduck.drain.outcome import BrokenHold, BrokenPdb, Downtime, PodFate, PodOutcome
from lameduck.model.messages import Notice
from lameduck.output.drain.progress import DrainProgress
from lameduck.output.layout import LivePage, aligned
from lameduck.output.terminal import Page

HOSTILE = "[bold]x[/] :smile: \x1b]0;title\x07\x1b[2J"
SPELLED_OUT = r"[bold]x[/] :smile: \x1b]0;title\x07\x1b[2J"


class Terminal(io.StringIO):
    """A terminal that understands the few control codes that a live display needs."""

    error = None

    def isatty(self):
        return True

    def write(self, text):
        if self.error:
            raise self.error
        return super().write(text)

    @property
    def screen(self):
        lines, row = [""], 0
        for piece in re.split(r"(\n|\x1b\[[?0-9;]*[a-zA-Z])", self.getvalue().replace("\r", "")):
            if piece == "\n":
                row += 1
                lines.append("")
            elif piece == "\x1b[1A":
                row -= 1
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif not re.fullmatch(r"\x1b\[([0-9;]*m|\?25[hl])", piece):
                lines[row] += piece
        return "\n".join(lines).rstrip().splitlines()


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TERM": "xterm", "COLUMNS": "60", "LINES": "6"}.items():
        monkeypatch.setenv(name, value)
    return Terminal()


def pod(name, **fields):
    return PodOutcome(namespace="shop", pod=name, uid=name, workload="Deployment/web", **fields)


def drain(stream, events, after_each=lambda: None):
    async def run():
        async with DrainProgress() as progress:
            for event in events:
                progress.report(event)
                after_each()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        patch.setattr("time.monotonic", lambda: 0.0)
        asyncio.run(run())


def test_the_status_stays_below_the_lines_until_it_is_closed(terminal):
    page = LivePage(terminal)
    page.status(["one", "two"])
    page.line("logged")
    assert terminal.screen == ["logged", "one", "two"]
    page.status(["three"])
    assert terminal.screen == ["logged", "three"]
    page.close()
    assert terminal.screen == ["logged"]


def test_a_closed_status_can_be_drawn_again_without_erasing_other_output(terminal):
    page = LivePage(terminal)
    page.status(["one", "two"])
    page.close()
    terminal.write("report\n")
    page.status(["three"])
    assert terminal.screen == ["report", "three"]


def test_a_status_row_is_cut_to_the_terminal_and_a_line_is_left_whole(terminal):
    page = LivePage(terminal)
    page.status(["status " * 20])
    page.line("word " * 20 + "end")
    assert terminal.screen == ["word " * 20 + "end", ("status " * 20)[:60]]


def test_the_cursor_is_never_left_hidden(terminal):
    LivePage(terminal).status(["waiting"])
    assert re.findall(r"\x1b\[\?25([hl])", terminal.getvalue())[-1] == "h"


def test_text_from_outside_stays_text(terminal):
    page = LivePage(terminal)
    page.status([(HOSTILE, "dim")])
    page.line(HOSTILE)
    assert terminal.screen == [SPELLED_OUT, SPELLED_OUT]
    assert aligned([[HOSTILE]], min_width=1) == [SPELLED_OUT]


def test_a_column_grows_to_fit_its_widest_figure():
    rows = [["STOPS", "WORST"], ["12,345,678", "2s"]]
    assert aligned(rows, min_width=7) == ["     STOPS   WORST", "12,345,678      2s"]


def test_a_terminal_lists_as_many_waiting_pods_as_fit(terminal):
    screens = []
    events = [pod(f"web-{number}", reason="is stopping") for number in range(5)]
    events.append(pod("web-0", fate=PodFate.EVICTED))
    drain(terminal, events, lambda: screens.append(terminal.screen))
    assert screens[-1] == [
        "   0.0s  shop/web-0 is gone",
        "     0s  shop/web-1 is stopping",
        "     0s  shop/web-2 is stopping",
        "     0s  shop/web-3 is stopping",
        "         and 1 more",
    ]
    assert terminal.screen == ["   0.0s  shop/web-0 is gone"]


@pytest.mark.parametrize("error", [OSError(errno.EIO, "gone"), BrokenPipeError()], ids=repr)
def test_a_drain_goes_on_when_its_terminal_has_gone(terminal, error):
    reported = []

    def hang_up():
        terminal.error = error
        reported.append(True)

    drain(
        terminal, [pod("web-0"), Notice("Uncordoning."), pod("web-0", fate=PodFate.GONE)], hang_up
    )
    assert len(reported) == 3


def test_a_drains_log_in_a_pipe(snapshot):
    blocked = {"reason": "its budget allows no eviction", "cure": "Scale up.", "is_blocked": True}
    events = [
        Notice("node/n1 is cordoned."),
        pod("logs-x", fate=PodFate.SKIPPED),
        pod("web-0", reason="is stopping"),
        pod("web-1", **blocked),
        pod("web-2", **blocked),
        pod("web-0", fate=PodFate.EVICTED),
        BrokenPdb(pod("web-1"), "web"),
        BrokenHold(pod("web-2")),
        Downtime(pod("web-2")),
    ]
    drain(pipe := io.StringIO(), events)
    assert pipe.getvalue() == snapshot


def test_text_after_a_label_wider_than_the_page_is_not_written_a_letter_a_line():
    page = Page(stream := io.StringIO())
    page.width = 40
    page.wrapped("signal at 0s, drain unknown", lead=" " * 50)
    assert stream.getvalue().split() == ["signal", "at", "0s,", "drain", "unknown"]
