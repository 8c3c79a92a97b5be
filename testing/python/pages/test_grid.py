"""Tests the grid of tasks by runs, and the Rerun dialog."""

import re
import urllib.error
import urllib.request

from playwright.sync_api import Locator, Route, expect

from .cluster import SERVER_URL, WORK_DIRECTORY, apply_jobs, call_api, run_stagger, wait_until
from .page_test_case import PageTestCase

LONG_TASK = "report_" + "x" * 57
DAILY_JOB = "grid.daily_" + "x" * 100

# On 2 December an item of `extract` fails, and on 3 December `load` fails, until the file `grid-fixed` exists.
DAILY_YAML = f"""
jobs:
  {DAILY_JOB}:
    schedule: "@daily"
    end: 2026-01-01
    tasks:
      extract: {{ run: 'test $STAGGER_DATE$STAGGER_ITEM != 2025-12-02us -o -e grid-fixed', for_each: [eu, us] }}
      load: {{ run: 'test $STAGGER_DATE != 2025-12-03 -o -e grid-fixed', needs: extract }}
      {LONG_TASK}: {{ run: 'true', needs: load }}
"""


def format_hourly_job(task_names: list[str]) -> str:
    """No worker has the label, so the job's runs stay open without starting a process."""
    tasks = ", ".join(f"{name}: {{ run: 'true', worker: {{ grid: absent }} }}" for name in task_names)
    return f"jobs: {{ grid.hourly: {{ schedule: '@hourly', end: 2026-01-01, tasks: {{ {tasks} }} }} }}"


def list_run_states(job: str) -> list[str]:
    return [f"{run['state']} {run['try']}" for run in call_api(f"/jobs/{job}/grid?all_dates=true&limit=200")["runs"]]


def wait_for_run_states(job: str, expected: list[str]) -> None:
    wait_until(f"the runs of {job} are {expected}", lambda: list_run_states(job) == expected)


class GridTest(PageTestCase):
    def get_cell(self, row: int, column: int) -> Locator:
        """Row -1 has the runs, and column -1 has the task names."""
        return self.page.locator(f"tr[data-row='{row}'] > [data-column='{column}']").last

    def assert_row_states(self, row: int, expected: list[str]) -> None:
        for column, state in enumerate(expected):
            expect(self.get_cell(row, column)).to_have_attribute("data-state", state)

    def assert_selection(self, expected: str) -> None:
        self.assert_text_shown(expected, ".grid-details")

    def assert_preview(self, expected: str) -> None:
        self.assert_text_shown(expected, "dialog .rerun-preview")

    def confirm_rerun(self) -> None:
        self.click_button("Run again", "dialog")
        expect(self.page.locator("dialog")).to_have_count(0)

    def test_shows_states_and_reruns_selection(self) -> None:
        apply_jobs("grid-daily", DAILY_YAML)
        self.open_page(f"/jobs/{DAILY_JOB}/grid")
        self.assert_text_shown("No run of this job exists")
        call_api(f"/jobs/{DAILY_JOB}/backfills", {"from": "2025-12-01", "to": "2025-12-04", "parallel": 4})
        wait_for_run_states(DAILY_JOB, ["succeeded 1", "failed 1", "failed 1", "succeeded 1"])
        self.assert_row_states(2, ["succeeded", "upstream_failed", "upstream_failed", "succeeded"])
        expect(self.page.locator("tbody th")).to_have_text(["extract", "load", LONG_TASK])
        expect(self.page.locator(".grid-dates th")).to_have_text(["Data date"] + [f"2025-12-0{day}" for day in "1234"])
        expect(self.page.locator("tbody tr").first.locator("td")).to_have_text(["✓", "✕", "✓", "✓"])
        self.click_button("Items")
        expect(self.page.locator("tbody tr").first.locator("td")).to_have_text(["2", "✕ 1/2", "2", "2"])
        self.click_button("Durations")

        # Two of the row's runs cannot be rerun, which is no reason to offer the two that succeeded.
        self.get_cell(2, -1).click()
        self.click_button("Rerun")
        self.assert_text_shown("select that task too, or the whole run", "dialog")
        expect(self.page.get_by_label("Also tasks that succeeded")).not_to_be_checked()
        self.page.keyboard.press("Escape")

        self.get_cell(0, 1).click()
        self.assert_selection("Data date 2025-12-02 · scheduled 2025-12-03 00:00:00")
        self.assert_selection("1 of 2 items succeeded")
        expect(self.page.get_by_role("link", name="Open task")).to_have_attribute(
            "href", re.compile(rf"/runs/{DAILY_JOB}@2025-12-03T00:00:00Z\.b\d+\?task=extract")
        )
        self.get_cell(1, 3).click(modifiers=["Shift"])
        self.assert_selection("2 tasks in 3 runs")
        expect(self.page).to_have_url(re.compile(r"selection=extract%2C2025-12-03T.*%2Cload%2C2025-12-05T"))
        self.page.reload()
        self.assert_selection("2 tasks in 3 runs")
        self.page.get_by_role("grid").press("Shift+ArrowLeft")
        self.assert_selection("2 tasks in 2 runs")
        self.page.keyboard.press("ArrowDown")
        self.assert_selection(LONG_TASK)
        self.click_link("Open task")
        self.assert_text_shown("Attempts")
        self.assert_text_shown("A rerun of the whole run includes it", ".attempt-panel")
        self.page.go_back()
        self.assert_selection(LONG_TASK)
        self.check_view("grid")

        self.get_cell(0, -1).click()
        self.click_button("Rerun")
        self.assert_preview("3 left out: select “Also tasks that succeeded”")
        expect(self.page.locator(".rerun-exclusions div")).to_have_text(
            re.compile(r"^[^@]+@2025-12-02T[^@]+@2025-12-04T[^@]+@2025-12-05T\S+ has failed$")
        )
        self.save_screenshot("rerun-exclusions")
        self.page.keyboard.press("Escape")

        self.get_cell(0, 0).drag_to(self.get_cell(1, 2))
        self.assert_selection("2 tasks in 3 runs")
        expect(self.page.locator("td[aria-selected]")).to_have_count(6)
        self.click_button("Rerun")
        self.assert_preview("5 tasks of 2 runs will run again")
        self.assert_preview("Except 1 item that succeeded")
        self.assert_preview("has failed: select “Also tasks that succeeded”")
        self.check_view("rerun-dialog")
        self.page.get_by_label("Also tasks that depend on the selected tasks").uncheck()
        self.assert_preview("3 tasks of 2 runs will run again")

        # Another user repairs one of the runs, so the preview is outdated. Its polls are sequential, and fail meanwhile.
        preview_url = re.compile("/rerun/preview")
        with self.page.expect_event("requestfailed", lambda request: bool(preview_url.search(request.url))):
            self.page.route(preview_url, lambda route: route.abort())
        (WORK_DIRECTORY / "grid-fixed").touch()
        run_stagger(
            "rerun", DAILY_JOB, "--from=2025-12-03", "--to=2025-12-03", "--task=load", "--descendants", "--wait"
        )
        self.click_button("Run again", "dialog")
        self.assert_text_shown("the runs have changed since the preview", "dialog")
        self.page.unroute(preview_url)
        self.assert_preview("2 tasks of 1 run will run again")
        expect(self.page.locator("dialog [role=alert]")).to_be_in_viewport()
        self.assertEqual(list_run_states(DAILY_JOB), ["succeeded 1", "failed 1", "succeeded 2", "succeeded 1"])
        self.confirm_rerun()
        wait_for_run_states(DAILY_JOB, ["succeeded 1", "failed 2", "succeeded 2", "succeeded 1"])
        self.assert_row_states(1, ["succeeded"] * 4)
        self.assert_row_states(2, ["succeeded", "upstream_failed", "succeeded", "succeeded"])

        # A retained result has the duration and the items of the try that produced it.
        self.get_cell(0, 2).click()
        expect(self.page.locator(".grid-details")).to_contain_text(re.compile(r"try 1 of 2 · \d.* · 2 of 2 items"))
        self.click_button("Rerun")
        self.assert_preview("3 tasks of 1 run will run again")
        changed_preview = {"digest": "other", "run_count": 0, "task_count": 0, "runs": [], "exclusions": []}
        self.page.route(preview_url, lambda route: route.fulfill(json=changed_preview))
        self.assert_text_shown("The runs have changed, so this preview has been updated", "dialog")
        self.page.unroute(preview_url)
        expect(self.page.get_by_label("Also tasks that succeeded")).to_be_checked()
        self.page.get_by_label("Also tasks that succeeded").uncheck()
        self.assert_text_shown("has failed: select “Also tasks that succeeded”", "dialog")
        expect(self.page.get_by_role("button", name="Run again")).to_be_disabled()
        self.page.keyboard.press("Escape")

        self.page.get_by_label("Run state").select_option("failed")
        expect(self.page.locator(".grid-dates th")).to_have_text(["Data date", "2025-12-02"])
        self.page.get_by_role("grid").press("ArrowUp")
        self.page.keyboard.press("Enter")
        self.click_button("Rerun", "main > header")
        self.assert_preview("1 task of 1 run will run again")
        self.confirm_rerun()
        wait_for_run_states(DAILY_JOB, ["succeeded 1", "succeeded 3", "succeeded 2", "succeeded 1"])

    def test_pages_runs_and_tasks_and_reruns_whole_date_range(self) -> None:
        task_names = [f"task{index:02}" for index in range(52)]
        apply_jobs("grid-hourly", format_hourly_job(["old", *task_names]))
        call_api("/jobs/grid.hourly/backfills", {"from": "2025-12-01", "to": "2025-12-03", "parallel": 72})
        wait_for_run_states("grid.hourly", ["queued 1"] * 72)
        run_stagger("cancel", "grid.hourly")
        wait_for_run_states("grid.hourly", ["cancelled 1"] * 72)
        apply_jobs("grid-hourly", format_hourly_job(task_names))

        self.open_page("/jobs/grid.hourly/grid")
        self.assert_text_shown("40 recent runs")
        expect(self.page.get_by_role("link", name="Include earlier runs")).to_have_attribute(
            "href", "/jobs/grid.hourly/grid?range=all"
        )
        self.assert_text_shown("1 to 50 of 53 tasks")
        expect(self.page.get_by_label("First date")).to_have_value("2025-12-02")
        # The first date has 8 more runs, which the grid does not show.
        self.get_cell(0, 0).click()
        self.click_button("Select all 40 runs")
        self.click_button("Rerun")
        self.assert_preview("40 tasks of 40 runs will run again")
        self.page.keyboard.press("Escape")
        self.page.get_by_label("First date").fill("2025-12-04")
        self.assert_text_shown("The last date is before the first date")
        self.click_button("All")
        self.assert_text_shown("1 to 40 of 72 runs")
        self.click_link("Next page")
        self.assert_text_shown("51 to 53 of 53 tasks")
        self.click_link("Older runs")
        self.assert_text_shown("41 to 72 of 72 runs")
        expect(self.page.locator(".grid-dates th")).to_have_text(["Data date", "2025-12-01", "2025-12-02"])
        expect(self.page.locator("tbody th")).to_have_text(["task50", "task51", "removed: old"])

        # A touch screen has no Shift key.
        self.get_cell(1, 0).click()
        self.click_button("Extend")
        self.get_cell(2, 5).click()
        self.assert_selection("2 tasks in 6 runs")
        self.click_button("Select all 72 runs")
        self.assert_selection("Data dates 2025-12-01 to 2025-12-03")
        self.assert_selection("1 removed task cannot be rerun")
        self.click_button("Rerun")
        self.assert_preview("72 tasks of 72 runs will run again")
        self.click_button("Last", "dialog")
        self.assert_preview("71 to 72 of 72")
        self.assert_preview("2025-12-03 scheduled 2025-12-04 00:00:00")
        self.confirm_rerun()
        self.addCleanup(run_stagger, "cancel", "grid.hourly")
        wait_for_run_states("grid.hourly", ["queued 2"] * 72)

        self.page.get_by_label("Search tasks").fill("TASK5")
        expect(self.page.locator("tbody th")).to_have_text(["task50", "task51"])
        self.assert_row_states(0, ["cancelled"])
        self.assert_row_states(1, ["queued"])

    def test_reports_history_gap(self) -> None:
        def add_gap(route: Route) -> None:
            route.fulfill(json=route.fetch().json() | {"history_gap": "history up to 2026-01-01T00:00:00Z has expired"})

        apply_jobs("grid-expired", "jobs: { grid.expired: { run: 'true' } }")
        self.page.route("**/api/v1/jobs/*/grid?*", add_gap)
        self.addCleanup(self.page.unroute_all, behavior="ignoreErrors")
        self.open_page("/jobs/grid.expired/grid?range=30d")
        self.assert_text_shown("may be missing, because history up to 2026-01-01T00:00:00Z has expired")
        self.assert_text_shown("No retained run of this job exists in this date range")

    def test_limits_routes_to_team_role_and_page_size(self) -> None:
        apply_jobs("grid-teams", "jobs: { grid.own: { run: 'true' }, gridother.job: { run: 'true' } }")
        token = run_stagger("token", "create", "grid-operator", "--grant=operate:grid", "--grant=read:gridread")

        def fetch_status(path: str, body: str | None = None) -> int:
            headers = {"Authorization": f"Bearer {token}"}
            request = urllib.request.Request(f"{SERVER_URL}/api/v1{path}", body.encode() if body else None, headers)
            try:
                with urllib.request.urlopen(request) as response:
                    return int(response.status)
            except urllib.error.HTTPError as error:
                with error:
                    return error.code

        paths = ["grid.own/grid", "gridother.job/grid", "grid.absent/grid", "grid.own/grid?limit=201"]
        self.assertEqual([fetch_status(f"/jobs/{path}") for path in paths], [200, 403, 404, 400])
        jobs = ["grid.own", "gridother.job", "gridread.job"]
        bodies = [f'{{"job": "{job}", "from": "2025-01-01"}}' for job in jobs]
        self.assertEqual([fetch_status("/rerun/preview", body) for body in bodies], [404, 403, 403])
