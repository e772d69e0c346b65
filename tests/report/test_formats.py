"""What a report looks like in each format, and how its page behaves in Chromium."""

import csv
import io
import re
import time
from datetime import datetime

import pytest

from lameduck.output.report.html import axis_ticks
from tests.support.browser import opened
from tests.support.fleet import spec, stop

HOSTILE = "=cmd|</script><img src=x onerror=alert(1)>@all\x1b[2J"


@pytest.fixture
def shop(fleet):
    fleet.deploy("cart", spec("gunicorn cart:app"), host="shop.example", team="checkout", pods=10)
    fleet.deploy("search", spec(sleep=5), routed=True, team="discovery", pods=9)
    fleet.deploy("pages", spec("gunicorn pages:app", sleep=5), routed=True, team="discovery")
    fleet.deploy("logs")
    fleet.record(*(stop("cart", "port-closed-while-routed", days_ago=2) for _ in range(3)))
    fleet.record(*(stop("cart", days_ago=9) for _ in range(7)), stop("logs", "killed-at-deadline"))
    return fleet


@pytest.mark.parametrize("form", ["text", "markdown", "csv"])
def test_format(shop, form, snapshot):
    shop.db.rename("h.db")
    text = shop.report("--db=h.db", form=form).stdout
    assert (
        re.sub(r"\d\d:\d\d", "HH:MM", re.sub(r"20\d\d-\d\d-\d\d", "YYYY-MM-DD", text)) == snapshot
    )


def test_a_limit_cuts_the_rows_and_not_the_totals(shop):
    report = shop.report("--limit=1").json
    assert (len(report["workloads"]), sum(report["summary"].values())) == (1, 4)
    assert "`--limit` shows 3 more workloads" in shop.report("--limit=1", form="text").said


def test_hostile_text_stays_text(fleet):
    fleet.deploy("web", spec(image=HOSTILE), team=HOSTILE)
    text, markdown, table, data = (
        fleet.report(form=e).stdout for e in ("text", "markdown", "csv", "json")
    )
    assert all("\x1b" not in each for each in (text, markdown, table, data))
    assert not re.search(r"(?<!\\)<|@all", re.sub("`[^`]*`", "", markdown))
    (row,) = csv.DictReader(io.StringIO(table))
    assert row["owner"].startswith("'=cmd")


@pytest.mark.parametrize("greatest", [0, 1, 5, 6, 49, 50, 51, 999, 76_923])
def test_an_axis_has_a_few_round_ticks_that_cover_the_data(greatest):
    ticks = axis_ticks(greatest)
    assert (ticks[0], 2 <= len(ticks) <= 6, ticks[-1] >= greatest) == (0, True, True)
    assert str(ticks.step).rstrip("0") in "125"


@pytest.mark.slow
def test_the_page_sorts_filters_and_draws_to_scale(shop, tmp_path):
    shop.deploy("evil", spec(image=HOSTILE), team=HOSTILE)
    (file := tmp_path / "report.html").write_text(shop.report(form="html").stdout)
    with opened(file) as page:

        def names():
            cells = page.locator("#workloads tbody tr:visible td:nth-child(3) b")
            return [each.removeprefix("Deployment/") for each in cells.all_inner_texts()]

        def sort_by(title):
            page.locator("#workloads").get_by_role("button", name=title).click()
            return names()

        assert names() == ["cart", "logs", "search", "evil", "pages"]
        page.set_viewport_size({"width": 1200, "height": 800})
        table = page.locator("#workloads").bounding_box()
        assert table["x"] + table["width"] <= 1200
        assert sort_by("Pods") == ["cart", "search", "logs", "evil", "pages"]
        assert sort_by("Pods") == ["logs", "evil", "pages", "search", "cart"]
        assert sort_by("Workload") == ["cart", "evil", "logs", "pages", "search"]
        page.get_by_label("Status").select_option("unknown")
        assert (names(), page.inner_text("output")) == (["evil", "search"], "2 of 5 shown")
        page.locator("#teams").get_by_role("button", name="discovery").click()
        assert names() == ["search"]
        page.get_by_label("Status").select_option("")
        page.get_by_label("Team").select_option("")
        page.get_by_label("Search").fill("shop Killed-at")
        assert names() == ["logs"]
        page.get_by_label("Search").fill("<img")
        assert (names(), page.locator("img").count()) == (["evil"], 0)

        def middle(box):
            return box["y"] + box["height"] / 2

        ticks = {
            int(e.text_content()): middle(e.bounding_box()) for e in page.locator("text.y").all()
        }
        per_stop = (ticks[0] - ticks[max(ticks)]) / max(ticks)
        bars = [each.bounding_box() for each in page.locator(".bar rect").all()]
        assert [round(each["height"] / per_stop) for each in bars] == [7, 3, 1]
        assert all(abs(each["y"] + each["height"] - ticks[0]) < 3 for each in bars)
        assert len({*page.locator("text.x").all_text_contents()}) == 8


def test_the_period_does_not_end_in_the_future(shop):
    end = re.search(r"stopped between .*? and (.*?) UTC", shop.report(form="markdown").stdout)[1]
    assert datetime.fromisoformat(f"{end}Z").timestamp() <= time.time() + 1
