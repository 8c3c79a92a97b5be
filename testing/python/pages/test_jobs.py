"""Tests the Jobs list, a job's Summary page, the Runs list, and the dialogs that they share."""

import json
import re
import urllib.error
import urllib.request

from playwright.sync_api import Locator, expect

from .cluster import SERVER_URL, call_api, run_stagger, trigger_job
from .page_test_case import PageTestCase

LONG_JOB = "jobs_long." + "n" * 118
LONG_TASK = "t" * 64
PARAMETERS = {"line": "a", "lf": "\na\nb\n", "crlf": "a\r\nb", "mixed": "a\r\nb\nc\r\n", "edited": "a\r\nb"}
# No schedule is due during a test.
DAILY = "schedule: '@daily', start: 2100-01-01"
STEP_TASKS = "\n".join(f"      step{index}: {{ run: 'true', needs: {LONG_TASK} }}" for index in range(11))
HERD_JOBS = "\n".join(f"  jobs_herd.job{index}: {{ {DAILY} }}" for index in range(120))


class JobPagesTest(PageTestCase):
    JOB_YAML = f"""
pools: {{ jobs_long.pool: 1, jobs_misc.pool: 1, jobs_misc.toggle: 1 }}
jobs:
  {LONG_JOB}:
    schedule: "@yearly"
    overlap: allow
    params: {{ mode: full }}
    tasks:
      {LONG_TASK}: {{ run: "true", pool: jobs_long.pool }}
{STEP_TASKS}
  jobs_misc.params: {{ run: "true", params: {json.dumps(PARAMETERS)} }}
  jobs_misc.single: {{ run: "true", overlap: skip, pool: jobs_misc.pool }}
  jobs_misc.toggle: {{ {DAILY} }}
  jobs_misc.publish: {{ schedule: "@yearly" }}
{HERD_JOBS}
"""

    def find_card(self, title: str) -> Locator:
        return self.page.locator(".card").filter(has=self.page.get_by_role("heading", name=title, exact=True))

    def read_parameters(self) -> dict[str, str]:
        names, values = (self.page.locator(f".parameters {tag}").all_text_contents() for tag in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def set_filter(self, label: str, value: str) -> None:
        field = self.page.locator(".filter").filter(has_text=label).locator("input")
        field.fill(value)
        field.blur()

    def click_again(self, target: Locator) -> None:
        """Sends the second click of a double click."""
        target.hover()
        self.page.mouse.down(click_count=2)
        self.page.mouse.up(click_count=2)

    def test_searches_sorts_and_pages_jobs_of_team(self) -> None:
        self.open_page("/jobs")
        self.page.keyboard.press("/")
        self.page.keyboard.type("JOBS_HERD job11")
        self.assert_text_shown("11 jobs")
        self.assertIn("search=JOBS_HERD+job11", self.page.url)

        self.page.get_by_label("Search jobs").fill("jobs_")
        self.page.get_by_role("combobox", name="Team").fill("jobs_h")
        expect(self.page.locator("datalist option")).to_have_text(["120 jobs"], use_inner_text=False)
        self.set_filter("Team", "jobs_herd")
        self.assert_text_shown("1 to 50 of 120 jobs")
        for expected_range in ("51 to 100", "101 to 120"):
            self.click_link("Next page")
            self.assert_text_shown(expected_range)
        expect(self.page.locator("tbody tr")).to_have_count(20)
        self.click_button("Sort by Job")
        self.click_button("Job, sorted ascending")
        self.assert_text_shown("jobs_herd.job99", "tbody tr")

        self.page.reload()
        expect(self.page.get_by_role("combobox", name="Team")).to_have_value("jobs_herd")
        self.click_button("Remove the filter “Team”")
        self.assert_text_shown(LONG_JOB)
        self.check_view("jobs")

    def test_pages_runs_launches_and_tasks_with_data_dates(self) -> None:
        call_api("/pools/jobs_long.pool/pause", {})
        dates = {"from": "2001-01-01", "to": "2012-01-01", "parallel": 12}
        for job in (LONG_JOB, "jobs_misc.publish"):
            call_api(f"/jobs/{job}/backfills", dates)
        self.addCleanup(run_stagger, "cancel", LONG_JOB)

        self.open_page("/jobs/jobs_misc.publish")
        expect(self.find_card("Launches")).to_contain_text("1 to 10 of 12 launches")
        self.open_page(f"/jobs/{LONG_JOB}")
        runs, tasks = self.find_card("Runs"), self.find_card("Tasks")
        expect(runs).to_contain_text("1 to 10 of 12 runs")
        runs.get_by_role("link", name="Last page").click()
        expect(runs.locator("td:nth-child(2)")).to_have_text(["2002-01-01", "2001-01-01"])
        expect(runs.locator("td:first-child time")).to_have_text(["2003-01-01 00:00:00", "2002-01-01 00:00:00"])
        expect(tasks).to_contain_text("1 to 10 of 12 tasks")
        expect(tasks.get_by_role("link", name="jobs_long.pool")).to_have_attribute("href", "/pools/jobs_long.pool")
        explanation = self.page.locator("main > .notice")
        expect(explanation).to_contain_text("Resume the pool with “Resume” on jobs_long.pool")
        expect(explanation).not_to_contain_text("stagger")
        self.check_view("job")
        self.click_button("Trigger")
        self.assert_text_shown("Delayed:", "dialog")
        self.assert_text_shown("and 4 more", "dialog")
        self.check_view("trigger")
        self.click_button("Close", "dialog")
        self.page.get_by_label("Search tasks").fill("step1")
        expect(tasks.locator("td:first-child")).to_have_text(["step1", "step10"], use_inner_text=True)

        self.click_link("Filter runs")
        self.assert_text_shown("12 runs")
        self.set_filter("Data date from", "2003-01-01")
        self.set_filter("Data date to", "2005-01-01")
        self.click_button("Sort by Scheduled")
        self.click_button("Scheduled, sorted descending")
        expect(self.page.locator("td:nth-child(2)")).to_have_text(["2003-01-01", "2004-01-01", "2005-01-01"])
        self.check_view("runs")
        self.page.set_viewport_size({"width": 375, "height": 667})
        expect(self.page.locator("td.scheduled").get_by_text("2003-01-01", exact=True)).to_have_css(
            "white-space", "nowrap"
        )
        self.click_button("Failed")
        self.assert_text_shown("No run matches")

        # The header is tested in `list_pages.rs`.
        headers = {"x-total-count": "0", "x-history-expired-through": "2004-01-01T00:00:00Z"}
        self.page.route(re.compile(r"/v1/runs\?"), lambda route: route.fulfill(json=[], headers=headers))
        self.click_button("All")
        self.assert_text_shown("History up to 2004-01-01 00:00:00 has expired")

    def test_trigger_preserves_crlf_and_previews_date(self) -> None:
        self.open_page("/jobs/jobs_misc.params")
        self.assertEqual(self.read_parameters(), PARAMETERS)
        self.click_button("Trigger")
        self.assert_text_shown("The run starts as soon as", "dialog")
        self.assert_text_shown("Data date", "dialog")
        self.assertEqual(call_api("/runs?job=jobs_misc.params"), [])
        self.page.get_by_label("edited").fill("a\nnew\nb")
        self.page.get_by_label("mixed").fill("a\nB\nc\n")
        self.page.get_by_label("line", exact=True).press("Enter")
        self.page.wait_for_url(re.compile("/runs/"))
        [run] = call_api("/runs?job=jobs_misc.params")
        self.assertEqual(json.loads(run["params"]), PARAMETERS | {"edited": "a\r\nnew\r\nb", "mixed": "a\r\nB\nc\r\n"})
        self.assert_text_shown("Data date", ".with-side:has(.attempt-panel)")
        self.assertEqual(self.read_parameters(), json.loads(run["params"]))
        self.save_screenshot("run-parameters")

        trigger_job("jobs_misc.params", "succeeded")
        self.page.goto("/jobs/jobs_misc.params")
        expect(self.find_card("Durations")).to_contain_text("The latest 2 started runs")

    def test_trigger_error_names_control(self) -> None:
        call_api("/pools/jobs_misc.pool/pause", {})
        trigger_job("jobs_misc.single")
        self.addCleanup(run_stagger, "cancel", "jobs_misc.single")
        self.open_page("/jobs/jobs_misc.single")
        self.click_button("Trigger")
        expected = "is still running: wait for the run to finish, or use “Cancel” on its page"
        self.assert_text_shown(expected, "dialog .preview")
        self.click_button("Launch now", "dialog")
        self.assert_text_shown(expected, "dialog [role=alert]")

        token = run_stagger("token", "create", "jobs-operator", "--role", "operate", "--team", "jobs_herd")
        url = f"{SERVER_URL}/api/v1/jobs/jobs_misc.single/preview/trigger"
        with self.assertRaises(urllib.error.HTTPError) as raised:
            urllib.request.urlopen(urllib.request.Request(url, b"{}", {"Authorization": f"Bearer {token}"}))
        with raised.exception as response:
            self.assertEqual(response.status, 403)

    def test_remedies_name_controls(self) -> None:
        launch = "a.b@2027-01-01T00:00:00Z"
        remedies = {
            f"Determine the outcome, then use “Resolve” on {launch}.": {"code": "resolve_run", "launch": launch},
            "The breaker resets when a probe succeeds, or when the pool's team uses “End hold” on db.": {
                "code": "close_breaker",
                "pool": "db",
            },
            "For past scheduled times, use “Backfill” on a.b, from X to Y.": {
                "code": "backfill_times",
                "job": "a.b",
                "from": "X",
                "to": "Y",
            },
            f"See {launch}.": {"code": "show_run", "launch": launch},
            "Start one with stagger worker.": {"code": "start_worker", "text": "start one with `stagger worker`"},
        }
        explanation = {"launch": launch, "reason": "blocked", "remedy": "unused", "remedies": list(remedies.values())}
        self.page.route(re.compile("/why"), lambda route: route.fulfill(json=explanation))
        self.open_page("/jobs/jobs_misc.publish")
        self.assert_text_shown(" ".join(remedies), "main > .notice")

    def test_ignores_second_click_after_redraw(self) -> None:
        self.open_page("/jobs/jobs_misc.toggle")
        dialog, header = self.page.locator("dialog"), self.page.locator("main > header")
        resume = header.get_by_role("button", name="Resume")
        self.click_button("Pause")
        self.click_button("Pause", "dialog")
        self.click_again(resume)
        expect(dialog).to_have_count(0)
        self.assert_text_shown("None while it is paused")
        self.assert_text_shown("The job is paused by root. Resume it with “Resume”")

        resume.click()
        self.assert_text_shown("The next launch is at 2100-01-01 00:00:00", "dialog")
        self.click_again(dialog.get_by_role("button", name="Resume"))
        expect(dialog.get_by_role("button", name="Resume")).to_be_enabled()
        self.assertTrue(call_api("/jobs/jobs_misc.toggle")["paused"])
        self.check_view("resume")

        self.click_button("Resume", "dialog")
        expect(dialog).to_have_count(0)
        writes: list[str] = []
        self.page.on("request", lambda request: writes.append(request.url) if request.method == "POST" else None)
        self.click_again(header.get_by_role("button", name="Pause"))
        self.click_link("Jobs", "aside")
        expect(self.page.get_by_label("Search jobs")).to_be_visible()
        self.assertEqual(writes, [])
        self.assertFalse(call_api("/jobs/jobs_misc.toggle")["paused"])

        self.page.goto("/pools/jobs_misc.toggle")
        self.click_button("Pause")
        self.click_button("Pause", "dialog")
        self.click_again(resume)
        expect(dialog).to_have_count(0)
        expect(resume).to_be_visible()

    def test_paused_job_names_required_role_for_reader(self) -> None:
        run_stagger("pause", "jobs_herd.job0")
        self.addCleanup(run_stagger, "resume", "jobs_herd.job0")
        token = run_stagger("token", "create", "jobs-analyst", "--role", "read", "--team", "jobs_herd")
        self.open_page("/jobs/jobs_herd.job0", token)
        expected = "The job is paused by root. An operator of team jobs_herd can resume it."
        expect(self.page.locator("main > .notice")).to_have_text(expected)
