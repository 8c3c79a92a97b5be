"""Tests the Backfill dialog, a backfill's page and the list of backfills."""

import json
import re

from playwright.sync_api import expect

from .cluster import call_api, run_stagger, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase

DAILY_JOB = "backfills.daily_" + "x" * 112


def start_backfill(job: str, first_date: str, last_date: str) -> int:
    number: int = call_api(f"/jobs/{job}/backfills", {"from": first_date, "to": last_date})["backfill"]
    return number


class BackfillTest(PageTestCase):
    # No worker has the label, so those runs stay open without starting a process.
    JOB_YAML = f"""
jobs:
  {DAILY_JOB}:
    schedule: "@daily"
    end: 2026-01-01
    params: {{ query: "SELECT 1\\nFROM a", mode: delta }}
    run: 'true'
    worker: {{ backfills: absent }}
  backfills.hourly: {{ schedule: "@hourly", end: 2026-01-02, run: 'true', worker: {{ backfills: absent }} }}
  backfills.mixed: {{ schedule: "@daily", end: 2026-01-01, run: 'test $STAGGER_DATE != 2025-12-02' }}
"""

    def open_dialog(self, job: str, first_date: str, last_date: str) -> None:
        self.open_page(f"/jobs/{job}")
        self.click_button("Backfill")
        self.page.get_by_label("First date").fill(first_date)
        self.page.get_by_label("Last date").fill(last_date)

    def test_previews_starts_and_stops_one_backfill(self) -> None:
        self.addCleanup(run_stagger, "backfill", DAILY_JOB, "--cancel")
        self.open_dialog(DAILY_JOB, "2025-12-10", "2025-12-01")
        self.assert_text_shown("“Last date” (2025-12-01) is before “First date” (2025-12-10)", "dialog .preview")
        self.page.get_by_label("First date").fill("2025-12-01")
        self.page.get_by_label("Last date").fill("2025-12-10")
        self.page.get_by_label("Concurrent runs").fill("2")
        self.page.get_by_label("query", exact=True).fill(f"{XSS_PAYLOAD}\nFROM b\n")
        expect(self.page.locator("dialog .preview")).to_have_attribute("aria-busy", "false")
        expect(self.page.locator("dialog tbody tr")).to_have_text(
            [f"2025-12-{day:02}2025-12-{day + 1:02} 00:00:00" for day in range(1, 11)]
        )
        self.check_view("backfill-dialog")

        other_number = start_backfill(DAILY_JOB, "2025-12-10", "2025-12-10")
        self.click_button("Start", "dialog")
        self.assert_text_shown("changed since the preview: check the new preview", "dialog [role=alert]")
        self.assert_text_shown("9 runs for 9 data dates", "dialog .preview")
        self.click_button("Start", "dialog")
        expect(self.page).to_have_url(re.compile(r"/backfills/\d+$"))
        number = int(self.page.url.rsplit("/", 1)[1])
        backfill = call_api(f"/backfills/{number}")
        self.assertEqual(json.loads(backfill["params"]), {"query": f"{XSS_PAYLOAD}\nFROM b\n"})
        self.assertEqual([backfill[field] for field in ("total", "parallel", "last_date")], [9, 2, "2025-12-09"])
        expect(self.page.locator("main tbody td:first-child")).to_have_text(["2025-12-01", "2025-12-02"])
        self.check_view("backfill")

        self.click_button("Stop")
        self.assert_text_shown("Cancels 7 times before launch.Cancels 2 queued or running runs.", "dialog")
        self.check_view("backfill-stop")
        self.page.get_by_label("Let its open runs finish").check()
        self.assert_text_shown("Lets 2 queued or running runs finish.", "dialog")
        self.click_button("Stop the backfill", "dialog")
        self.assert_text_shown("cancelling", "h1")
        expect(self.page.locator("dialog")).to_have_count(0)
        self.click_button("Stop")
        self.click_button("Stop the backfill", "dialog")
        self.assert_text_shown("cancelled", "h1")
        self.assert_text_shown("Stopped byroot")
        self.assert_text_shown("0 of 9 times finished, 9 cancelled before or after launch")

        self.click_link("The job's backfills")
        rows = self.page.locator("main tbody tr")
        expect(rows).to_have_text([re.compile(f"#{number}.*cancelled"), re.compile(f"#{other_number}.*running")])
        self.check_view("backfills")
        self.page.set_viewport_size({"width": 375, "height": 667})
        expect(rows.first).to_contain_text(re.compile(r"2025-12-01 to 2025-12-09\s+0 of 9"), use_inner_text=True)
        self.click_button("Running")
        expect(rows).to_have_count(1)
        self.assert_text_shown("1 backfill", ".pager")

    def test_pages_preview_of_year_of_hourly_runs(self) -> None:
        self.open_dialog("backfills.hourly", "2025-01-01", "2025-12-31")
        self.assert_text_shown("8,760 runs for 365 data dates", "dialog")
        self.click_button("Last", "dialog")
        self.assert_text_shown("Dates 311 to 365 of 365", "dialog")
        last_row = self.page.locator("dialog tbody tr").last
        expect(last_row.locator("td")).to_have_text(["2025-12-31", "2025-12-31 01:00:00 to 2026-01-01 00:00:00", "24"])
        self.save_screenshot("backfill-dialog-year")
        self.page.get_by_label("First date").fill("2024-01-01")
        self.assert_text_shown("10000 scheduled times: choose a shorter range", "dialog")

        # The job's time zone is UTC, and it is already 9 January in the browser's.
        self.page.clock.set_fixed_time("2026-01-08T23:00:00Z")
        self.page.get_by_label("First date").fill("2026-01-01")
        self.page.get_by_label("Last date").fill("2026-01-20")
        self.assert_text_shown("ends 12 days after today (2026-01-08). This excludes the times", "dialog")

    def test_distinguishes_unknown_outcomes_from_times_in_progress(self) -> None:
        times = [f"2025-12-01T0{hour}:00:00Z" for hour in range(1, 5)]
        launches = [f"backfills.hourly@{times[0]}{suffix}" for suffix in ("", ".b1")]
        plan = {"times": times[3:], "time_dates": ["2025-12-01"], "repeated": 0, "digest": "0"}
        plan |= {"active_times": times[:3], "unknown_launches": launches}
        plan |= {"tasks": [], "downstream": [], "other_teams": []}
        upstream = {"job": DAILY_JOB, "team": "backfills", "first_date": "2025-11-30", "last_date": "2025-12-01"}
        plan |= {"missing_upstreams": [upstream | {"waiting_runs": 1}]}
        self.page.route(re.compile(r"/v1/jobs/backfills.hourly/backfills"), lambda route: route.fulfill(json=plan))
        self.open_dialog("backfills.hourly", "2025-12-01", "2025-12-01")
        self.assert_text_shown("This excludes 2 times in progress.", "dialog")
        self.assert_text_shown("This excludes 1 time with an unknown outcome", "dialog")
        self.assert_text_shown(
            f"1 run will wait for {DAILY_JOB}, whose first missing data date is 2025-11-30", "dialog"
        )
        self.save_screenshot("backfill-dialog-unknown")

        plan["times"] = []
        self.page.get_by_label("Last date").fill("2025-12-02")
        self.assert_text_shown("Every other time in this range has succeeded or is in progress.", "dialog")
        self.click_link("Open the first run", "dialog")
        expect(self.page).to_have_url(re.compile(f"/runs/{launches[0]}$"))
        expect(self.page.locator("dialog")).to_have_count(0)

    def test_shows_finished_backfill_to_reader_of_its_team(self) -> None:
        number = start_backfill("backfills.mixed", "2025-12-01", "2025-12-03")
        wait_until("the backfill has finished", lambda: call_api(f"/backfills/{number}")["is_over"])
        token = run_stagger("token", "create", "backfills-analyst", "--role", "read", "--team", "backfills")
        self.open_page(f"/backfills/{number}?state=failed", token)
        expect(self.page.get_by_role("img", name="2 succeeded, 1 failed")).to_be_visible()
        expect(self.page.locator("main tbody td:first-child")).to_have_text(["2025-12-02"])
        self.save_screenshot("backfill-failed")
        self.assert_text_shown("2025-12-03 00:00:00", "main tbody")
        self.click_button("Local", "aside")
        self.assert_text_shown("2025-12-03 09:00:00", "main tbody")
