"""Tests the Overview and Forecast pages."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import Request, Route, expect

from .cluster import SERVER_URL, call_api, run_stagger, trigger_job, wait_until
from .page_test_case import PageTestCase, get_browser

LONG_SUFFIX = "x" * 116
SPIKE_TIME = (datetime.now(UTC) + timedelta(hours=12)).replace(minute=30, second=0, microsecond=0)
SPIKE_SCHEDULE = f"schedule: '30 {SPIKE_TIME.hour} * * *'"

TRACK_SLOW_TIMEOUTS_SCRIPT = """() => {
  const [startTimer, clearTimer] = [setTimeout, clearTimeout];
  window.isTimerCleared = new Map();
  window.setTimeout = (callback, delay) => {
    const timer = startTimer(callback, delay);
    if (delay >= 3_600_000) isTimerCleared.set(timer, false);
    return timer;
  };
  window.clearTimeout = (timer) => {
    if (isTimerCleared.has(timer)) isTimerCleared.set(timer, true);
    clearTimer(timer);
  };
}"""


def format_jobs(prefix: str, count: int, keys: str) -> str:
    return "".join(f"  {prefix}{index}: {{ {keys} }}\n" for index in range(count))


class OverviewTest(PageTestCase):
    JOB_YAML = (
        "pools: { spike-db: { slots: 1, team: spike } }\njobs:\n"
        f"  spike.train{LONG_SUFFIX}: {{ run: 'true', worker: {{ accelerator: absent }} }}\n"
        "  spike.broken: { run: 'false' }\n"
        + format_jobs("spike.queued", 21, "run: 'true', pool: spike-db")
        + format_jobs("spike.job", 120, SPIKE_SCHEDULE)
        + format_jobs("spikeb.job", 5, SPIKE_SCHEDULE)
        + format_jobs("spikeother.job", 7, SPIKE_SCHEDULE)
    )

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.token = run_stagger("token", "create", "spike-analyst", "--grant", "read:spike", "--grant", "read:spikeb")
        call_api("/pools/spike-db/pause", {})
        cls.addClassCleanup(run_stagger, "cancel", f"spike.train{LONG_SUFFIX}")
        for job in [f"train{LONG_SUFFIX}", *(f"queued{index}" for index in range(21))]:
            trigger_job(f"spike.{job}")
        cls.failed_launch = trigger_job("spike.broken", "failed")

    def test_pages_filters_and_links_attention_items(self) -> None:
        # Other tests may have dead workers and open breakers, which concern every team.
        self.open_page("/?search=spike", self.token)
        self.assert_text_shown("148 jobs of teams spike and spikeb", "header")
        self.assert_text_shown("1 to 20 of 23 items", ".attention")
        expect(self.page.locator(".tile")).to_have_text(
            ["Running0", "Queued22", "Failing jobs1", "Late jobs0", "Unknown0"]
        )
        self.assert_text_shown("accelerator=absent, and no matching worker is connected", ".attention tbody tr")
        expect(self.page.get_by_role("link", name="pool spike-db is paused").first).to_have_attribute(
            "href", "/pools/spike-db"
        )
        self.page.set_viewport_size({"width": 375, "height": 667})
        expect(self.page.get_by_text("accelerator=absent, and no matching worker")).to_be_visible()
        measure_top = "(element) => element.getBoundingClientRect().top + scrollY"
        list_top = self.page.locator(".attention").evaluate(measure_top)
        self.assertLess(list_top, self.page.get_by_role("application").evaluate(measure_top))
        self.click_link("Last page", ".attention")
        self.assert_text_shown("21 to 23 of 23 items", ".attention")
        self.click_button("failing 1")
        expect(self.page.locator(".attention tbody a")).to_have_text(["spike.broken"])
        expect(self.page.locator(".attention tbody a")).to_have_attribute("href", f"/runs/{self.failed_launch}")

        rows = [{"kind": "dead_worker", "name": "host-1"}, {"kind": "open_breaker", "name": "lake"}]
        headers = {"x-total-count": "2"}
        self.page.route(re.compile(r"/attention\?"), lambda route: route.fulfill(json=rows, headers=headers))
        self.click_button("Sort by Name")
        for name, url in [("host-1", "/cluster?state=dead&search=host-1"), ("lake", "/pools/lake")]:
            expect(self.page.get_by_role("link", name=name, exact=True)).to_have_attribute("href", url)

    def test_selects_spikes_and_distinguishes_missing_data_from_zero(self) -> None:
        self.open_page("/?hours=24", self.token)
        chart = self.page.get_by_role("application")
        self.assert_text_shown("Launches per minute of teams spike and spikeb")
        expect(self.page.get_by_role("link", name=re.compile("^Peak at .*: 125 launches$"))).to_be_visible()
        chart.press("Enter")
        self.assert_text_shown("125 forecast launches of teams spike and spikeb", ".minute")
        self.assert_text_shown("spike.job0", ".minute-jobs")
        self.assert_text_shown("1 to 10 of 125 jobs", ".minute-jobs")
        expect(self.page.locator(".minute-teams td")).to_have_text(["spike", "120", "120", "spikeb", "5", "5"])
        self.check_view("overview")
        self.click_link("spikeb", ".minute-teams")
        expect(self.page.locator(".minute-jobs tbody tr")).to_have_count(5)
        self.page.get_by_label("Search this minute's jobs").fill("job3")
        expect(self.page.locator(".minute-jobs tbody a")).to_have_text(["spikeb.job3"])
        self.page.get_by_label("Search this minute's jobs").fill("a b c d e f g h i")
        expect(self.page.locator(".minute .section-error")).to_be_visible()
        expect(self.page.get_by_label("Search this minute's jobs")).to_be_focused()
        self.click_link("Close", ".minute")
        expect(self.page.locator(".minute")).to_have_count(0)

        # On a phone a minute is a tenth of a pixel wide. The click misses the triggered launches by 5 pixels.
        self.page.set_viewport_size({"width": 375, "height": 667})
        expect(chart.locator("path.coming")).to_have_css("stroke-width", "3px")
        chart.click(position={"x": chart.evaluate("element => element.clientWidth") / 2 - 5, "y": 50})
        self.assert_text_shown("spike.queued", ".minute-jobs")
        self.assert_text_shown("trigger", ".minute-jobs")

        def remove_first_minute(route: Route) -> None:
            rows = route.fetch().json()
            route.fulfill(json=[{**row, "launches": 0 if index else None} for index, row in enumerate(rows)])

        self.page.route(re.compile(r"/launches/minutes\?"), remove_first_minute)
        self.page.route(
            re.compile(r"/forecast/minutes\?"), lambda route: route.fulfill(status=500, json={"error": "test"})
        )
        self.open_page("/?hours=1", self.token)
        self.assert_text_shown("No forecast: test")
        self.assert_text_shown("no history", ".legend")
        expect(chart.locator(".gap").last).to_have_attribute("style", re.compile(r"left: 50\.8\d*%; width: 49\.1"))
        self.page.unroute_all(behavior="ignoreErrors")


class ForecastTest(PageTestCase):
    POOL = f"week-db{LONG_SUFFIX}"
    # Their hashed offsets endanger their deadlines, so a rebalance moves 11 jobs whatever the load of other teams.
    JOB_YAML = (
        f"pools: {{ {POOL}: {{ slots: 1, team: week }} }}\njobs:\n"
        f"  week.job{LONG_SUFFIX}: {{ {SPIKE_SCHEDULE}, run: 'true', pool: {POOL}, expected: 2h, deadline: 1h }}\n"
        + format_jobs(
            "week.job", 11, f"{SPIKE_SCHEDULE}, spread: 10h, run: 'true', pool: {POOL}, expected: 470m, deadline: 10h"
        )
    )

    def test_lists_week_and_previews_rebalance(self) -> None:
        token = run_stagger("token", "create", "week-operator", "--role", "deploy", "--team", "week")
        self.open_page("/forecast?pool_search=week-db", token)
        self.assert_text_shown("12 jobs of team week", "header")
        expect(self.page.get_by_role("img", name=re.compile("^(Current|Balanced): peak"))).to_have_count(2)
        self.assert_text_shown("1 to 10 of 12 jobs", ".late-runs")
        expect(self.page.locator(".pool-demands tbody a").first).to_have_attribute("href", f"/pools/{self.POOL}")
        self.click_link(f"Heat map of {self.POOL}")
        self.assert_text_shown(f"Slot demand of pool {self.POOL}")
        expect(self.page.get_by_role("img", name=re.compile("^(Current|Balanced): peak"))).to_have_count(2)
        self.check_view("forecast")

        def count_balanced_jobs() -> int:
            return sum(job["placement"] == "balanced" for job in call_api("/jobs?team=week"))

        self.click_button("Rebalance")
        self.assert_text_shown("11 jobs will move", "dialog")
        self.click_button("Next", "dialog")
        self.assert_text_shown("9 to 11 of 11 jobs", "dialog")
        self.check_view("rebalance")
        self.page.get_by_label("Search the moves").fill("job10")
        self.page.keyboard.press("Enter")
        expect(self.page.locator("dialog td.name")).to_have_text(["week.job10"])
        self.assertEqual(count_balanced_jobs(), 0)
        self.click_button("Move jobs", "dialog")
        self.assert_text_shown("Moved 11 jobs", "#toast")
        wait_until("the jobs have balanced offsets", lambda: count_balanced_jobs() == 11)

    def test_groups_heat_map_by_local_hour(self) -> None:
        self.open_page("/sql")
        # Each point's value is its index, so a cell contains the index of its last quarter of an hour.
        script = """async ([zone, from]) => {
          localStorage.zone = zone;
          const { groupPeaksByDay } = await import("/assets/forecast/heat-map.js");
          return groupPeaksByDay(Date.parse(from), [...Array(673).keys()]).map((day) => day.hourPeaks);
        }"""

        def group_peaks(time_zone: str, start: str, setting: str = "local") -> list[list[int | None]]:
            options = {"base_url": SERVER_URL, "timezone_id": time_zone, "ignore_https_errors": True}
            with get_browser().new_context(**options, storage_state=self.context.storage_state()) as context:
                page = context.new_page()
                page.goto("/healthz")
                return page.evaluate(script, [setting, start])

        days = group_peaks("Asia/Kolkata", "2027-01-08T22:07:00Z", "utc")
        self.assertEqual((len(days), days[0][21:], days[7][21:]), (8, [None, 3, 7], [671, 672, None]))
        # 22:00 UTC is 03:30 in India.
        days = group_peaks("Asia/Kolkata", "2027-01-08T22:07:00Z")
        self.assertEqual((len(days), days[0][2:5], days[7][2:5]), (8, [None, 1, 5], [669, 672, None]))
        # Berlin skips 02:00 on 28 March, and repeats it on 31 October.
        self.assertEqual(group_peaks("Europe/Berlin", "2027-03-27T23:00:00Z")[0][:5], [3, 7, None, 11, 15])
        self.assertEqual(group_peaks("Europe/Berlin", "2027-10-30T22:00:00Z")[0][:5], [3, 7, 15, 19, 23])


class MockForecastTest(PageTestCase):
    """Uses no forecast of the server. It holds each request for pools or deadlines until the test responds."""

    def setUp(self) -> None:
        super().setUp()
        self.job_count, self.balanced_peak = 2, 9
        self.held_routes: list[Route] = []
        self.page.route(re.compile(r"/forecast/week\?"), self.respond_with_week)
        self.page.route(re.compile("/week/peaks"), lambda route: route.fulfill(json=[]))
        self.page.route(re.compile("/week/(pools|deadlines)"), lambda route: self.held_routes.append(route))
        self.page.clock.install()
        self.open_page("/forecast?late_search=zzz")

    def respond_with_week(self, route: Route) -> None:
        peaks = {"current": 5} | ({"balanced": self.balanced_peak} if "balanced" in route.request.url else {})
        scenarios = [
            {"placement": placement, "load": {"peak": peak, "mean": 1, "points": [peak]}}
            for placement, peak in peaks.items()
        ]
        time = SPIKE_TIME.isoformat()
        route.fulfill(json={"from": time, "to": time, "jobs": self.job_count, "scenarios": scenarios})

    def take_route(self, name: str) -> Route:
        """Waits for a held request for the list `name`, and asserts that there is only one."""

        def list_routes() -> list[Route]:
            self.page.evaluate("true")
            return [route for route in self.held_routes if f"/week/{name}" in route.request.url]

        wait_until(f"the page has requested the {name}", list_routes)
        [route] = list_routes()
        self.held_routes.remove(route)
        return route

    def respond_with_rows(self, name: str, rows: list[dict[str, object]]) -> None:
        self.take_route(name).fulfill(json=rows, headers={"x-total-count": str(len(rows))})

    def test_sends_one_request_for_each_section_and_marks_outdated_rows(self) -> None:
        for length in range(1, len("database") + 1):
            term = "database"[:length]
            self.page.get_by_label("Search pools").fill(term)
            self.page.clock.fast_forward(200)
            self.page.wait_for_url(re.compile(f"pool_search={term}$"))
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")
        self.respond_with_rows("pools", [])
        latest_route = self.take_route("pools")
        self.assertIn("search=database&", latest_route.request.url)
        self.assert_text_shown("Computing…", ".pool-demands")

        self.respond_with_rows("deadlines", [])
        self.assert_text_shown("No job matches the search", ".late-runs")
        search = self.page.get_by_label("Search jobs")
        search.clear()
        self.assert_text_shown("Computing…", ".late-runs")
        self.respond_with_rows("deadlines", [{"job": "sales.load", "late_by_seconds": 60}])
        content = self.page.locator(".late-runs .section-content")
        expect(content).to_have_attribute("aria-busy", "false")
        search.fill("other")
        expect(content).to_have_attribute("aria-busy", "true")

        pending_routes = [latest_route, self.take_route("deadlines")]
        self.click_link("SQL", "aside")
        wait_until(
            "the requests are aborted",
            lambda: self.page.evaluate("true") and all(route.request.failure for route in pending_routes),
        )
        self.assertEqual(self.held_routes, [])
        for route in pending_routes:
            route.abort()

    def test_polls_and_retries_failed_section(self) -> None:
        tile = self.page.locator(".tile", has_text="Peak, balanced")
        self.respond_with_rows("pools", [])
        self.take_route("deadlines").fulfill(status=503, json={"error": "a test error"})
        self.assert_text_shown("A test error", ".late-runs")
        self.assert_text_shown("2 jobs, from", "header")
        expect(tile).to_have_text("Peak, balanced9")
        expect(tile).not_to_contain_class("good")

        self.job_count, self.balanced_peak = 3, 4
        self.page.evaluate(TRACK_SLOW_TIMEOUTS_SCRIPT)
        self.page.clock.fast_forward(60_000)
        self.assert_text_shown("3 jobs, from", "header")
        for name in ("pools", "deadlines"):
            self.respond_with_rows(name, [])
        self.assert_text_shown("No job matches the search", ".late-runs")
        expect(tile).to_contain_class("good")
        self.assertIn(True, self.page.evaluate("[...isTimerCleared.values()]"))

    def test_uses_new_idempotency_key_for_each_rebalance_dialog(self) -> None:
        def is_write(request: Request) -> bool:
            return "/rebalance" in request.url and "dry_run" not in (request.post_data or "")

        self.page.route(re.compile("/v1/rebalance"), lambda route: route.fulfill(status=500, json={"error": "test"}))
        for name in ("pools", "deadlines"):
            self.respond_with_rows(name, [])
        keys = set()
        for _ in range(2):
            self.click_button("Rebalance")
            with self.page.expect_request(is_write) as write:
                self.click_button("Move jobs", "dialog")
            keys.add(write.value.headers["idempotency-key"])
            self.click_button("Close", "dialog")
        self.assertEqual(len(keys), 2)
