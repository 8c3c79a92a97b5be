"""Tests what all pages share: the router, error pages, the sidebar and outages. It also tests the Cluster page."""

import contextlib
import re
import unittest
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from playwright.sync_api import Page, Route, expect

from .cluster import SERVERS, call_api, find_leader, run_stagger, suspend_servers, wait_until
from .page_test_case import PageTestCase

WORKERS_ROUTE = re.compile(r"/v1/workers\?")
TRIGGER_ROUTE = re.compile(r"/jobs/[^/]+/trigger\?")
SESSION_ROUTE = re.compile(r"/v1/session\?")
LONG_NAME = "n" * 100


def count_runs(job: str) -> int:
    return len(call_api(f"/runs?job={job}"))


def set_hidden(page: Page, is_hidden: bool) -> None:
    """Headless Chromium never hides a tab. A tab that becomes visible polls and probes at once."""
    script = """(value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(script, is_hidden)


class ShellTestCase(PageTestCase):
    def open_trigger_dialog(self) -> None:
        self.click_button("Trigger")
        expect(self.page.locator("dialog button.primary")).to_be_enabled()

    def submit_dialog(self) -> None:
        self.page.locator("dialog button.primary").click()

    def advance_clock_until_dialog_shows(self, text: str) -> None:
        def advance_clock() -> bool:
            self.page.clock.fast_forward(5_000)
            return text in self.page.locator("dialog").inner_text()

        wait_until(f"the dialog shows {text!r}", advance_clock)

    def submit_dialog_and_discard_responses(self, url_pattern: re.Pattern[str]) -> None:
        keys = []

        def discard_response(route: Route) -> None:
            self.assertTrue(route.fetch().ok)
            keys.append(route.request.headers["idempotency-key"])
            route.abort()

        self.page.route(url_pattern, discard_response)
        self.submit_dialog()
        wait_until("the request is retried", lambda: self.page.evaluate("true") and len(keys) >= 2)
        self.advance_clock_until_dialog_shows("may or may not have been applied")
        self.assertEqual(len(set(keys)), 1)
        self.page.unroute_all(behavior="wait")


class ShellTest(ShellTestCase):
    JOB_YAML = "jobs:\n" + "".join(f"  shell.job{index:02}: {{ run: 'true' }}\n" for index in range(40))

    def test_explains_unknown_path_malformed_url_and_missing_objects(self) -> None:
        self.open_page("/sql")
        for path, accept, expected_type in [
            ("/nothing", "text/html", "text/html"),
            ("/nothing", "*/*", "application/json"),
            ("/api/v1/nothing", "text/html", "application/json"),
        ]:
            response = self.context.request.get(path, headers={"Accept": accept})
            self.assertEqual((response.status, response.headers["content-type"].split(";")[0]), (404, expected_type))
        self.page.goto(f"/jobs/shell.job00/{LONG_NAME}")
        self.assert_text_shown("There is no page at")
        self.check_view("not-found")

        for path, title, suggestion in [
            ("/jobs/%E0%A4%A", "Invalid URL", "All jobs"),
            ("/cluster?state=other", "Invalid URL", "Clear the URL's parameters"),
            ("/runs/shell.job00@2020-01-01T00:00:00Z", "Not found", "Runs of this job"),
            ("/pools/shell-missing", "Not found", "All pools"),
            ("/jobs/shell.job0", "Not found", "Search for similar jobs"),
        ]:
            self.page.evaluate("(path) => history.pushState(null, '', path)", path)
            self.page.evaluate("dispatchEvent(new PopStateEvent('popstate'))")
            expect(self.page.get_by_role("link", name=suggestion)).to_be_visible()
            self.assert_text_shown(title, "h1")
            expect(self.page.locator("main")).not_to_contain_text("stagger ")
        self.click_link("Search for similar jobs")
        self.assert_text_shown("shell.job09")

    def test_never_shows_old_rows_as_result_of_new_filter(self) -> None:
        self.open_page("/cluster?search=id%3D1")
        main, search = self.page.locator("main"), self.page.get_by_label("Search workers")
        self.assert_text_shown("1 worker", ".workers")
        held_routes: list[Route] = []
        self.page.route(re.compile(r"/v1/workers\?search=held"), lambda route: held_routes.append(route))
        with self.page.expect_request(re.compile("search=held")):
            search.fill("held")
        expect(main).to_have_attribute("aria-busy", "true")
        with self.page.expect_event("requestfailed", lambda request: "search=held" in request.url):
            search.fill("nothing")
        held_routes[0].abort()
        self.assert_text_shown("No worker matches")
        expect(main).to_have_attribute("aria-busy", "false")

        self.page.route(WORKERS_ROUTE, lambda route: route.fulfill(status=503, json={"error": "a transient error"}))
        search.fill("")
        self.assert_text_shown("A transient error", ".problem")
        expect(main).to_have_attribute("aria-busy", "true")
        expect(self.page.locator(".workers .empty")).to_be_hidden()
        self.page.unroute(WORKERS_ROUTE)
        self.page.keyboard.insert_text("id=1")
        self.assert_text_shown("1 worker", ".workers")
        expect(search).to_have_value("id=1")

        self.page.route(WORKERS_ROUTE, lambda route: route.fulfill(status=400, json={"error": "too many terms"}))
        search.fill("a b c d e f g h i")
        self.assert_text_shown("Too many terms", ".problem")
        expect(search).to_be_focused()
        self.page.unroute(WORKERS_ROUTE)
        search.fill("nothing")
        expect(main).to_have_attribute("aria-busy", "false")

        self.page.route(WORKERS_ROUTE, lambda route: route.fulfill(status=500, json={"error": "a test error"}))
        set_hidden(self.page, False)
        self.assert_text_shown("A test error", ".problem")
        self.assert_text_shown("Stale data: last updated", ".stale-marker")
        search.fill("other")
        expect(self.page.locator("main .card")).to_have_count(0)
        self.assert_text_shown("A test error", ".problem")

    def test_shows_dead_workers_lost_history_and_exception_of_view(self) -> None:
        [worker] = call_api("/workers?search=id%3D1")
        dead_worker = worker | {"worker": LONG_NAME, "state": "dead", "silent_seconds": 600}
        headers = {"x-total-count": "2", "x-lost-history-file": "runs/1-2.arrow"}
        self.page.route(WORKERS_ROUTE, lambda route: route.fulfill(json=[dead_worker, worker], headers=headers))
        self.open_page("/cluster")
        expect(self.page.locator("main .badge.good").first).to_have_text("leader")
        expect(self.page.locator(".workers tbody tr").first).to_contain_text(re.compile("dead.*10m ago"))
        self.assert_text_shown("may be incomplete, because the history file runs/1-2.arrow is lost")
        self.check_view("cluster")

        self.click_link("SQL", "aside")
        self.page.get_by_label("Query").fill(f"SELECT '{LONG_NAME}' AS name, value FROM range(1, 4)")
        self.page.keyboard.press("Control+Enter")
        self.assert_text_shown("3 rows")
        expect(self.page.locator(".lost-history")).to_have_count(0)
        self.check_view("console")

        self.page.route(WORKERS_ROUTE, lambda route: route.fulfill(json=[None]))
        with self.page.expect_event("pageerror"):
            self.click_link("Cluster", "aside")
        self.assert_text_shown("because of a bug in Stagger", ".problem")
        self.page.close()
        self.page_errors.clear()

    def test_restores_position_on_back_and_focuses_search(self) -> None:
        self.open_page("/sql")
        self.page.keyboard.press("/")
        expect(self.page.locator("input[type=search]").first).to_be_focused()
        self.page.keyboard.insert_text("shell.job")
        job_link = self.page.get_by_role("link", name="shell.job39", exact=True)
        job_link.focus()
        top = self.page.evaluate("scrollY")
        self.assertGreater(top, 0)
        self.page.keyboard.press("Enter")
        self.assert_text_shown("shell.job39", "h1")
        self.assertEqual(self.page.evaluate("scrollY"), 0)
        self.page.go_back()
        expect(job_link).to_be_focused()
        self.assertEqual(self.page.evaluate("scrollY"), top)

    def test_reloads_tab_whose_user_has_changed(self) -> None:
        name = f"shell-{LONG_NAME}"
        token = run_stagger("token", "create", name, "--role", "operate", "--team", "shell")
        self.open_page("/jobs/shell.job01")
        self.open_trigger_dialog()
        # A hidden tab sends no probe, so only the check before a write can detect the change.
        set_hidden(self.page, True)
        expect(self.page.locator("dialog")).to_be_visible()
        self.context.request.get(run_stagger("link", token=token), max_redirects=0)
        self.page.evaluate("document.querySelector('dialog form')?.requestSubmit()")
        self.assert_text_shown(name, "aside")
        self.assertEqual(count_runs("shell.job01"), 0)

        self.page.set_viewport_size({"width": 375, "height": 667})
        expect(self.page.locator("aside nav")).to_be_hidden()
        self.click_button("Menu", "aside")
        self.click_link("SQL", "aside")
        expect(self.page.locator("aside nav")).to_be_hidden()
        self.click_button("Menu", "aside")
        self.check_view("menu")

        other_page = self.create_page()
        other_page.goto("/sql")
        other_page.get_by_role("button", name="Sign out").click()
        expect(self.page.get_by_label("Token")).to_be_visible()

    def test_times_out_request_and_refreshes_tab_when_shown(self) -> None:
        self.page.clock.install()
        self.open_page("/cluster")
        held_routes: list[Route] = []
        self.page.route(WORKERS_ROUTE, lambda route: held_routes.append(route))
        with self.page.expect_request(WORKERS_ROUTE):
            self.page.clock.fast_forward(10_000)
        set_hidden(self.page, True)
        self.page.clock.fast_forward(30_000)
        self.assert_text_shown("did not respond within", ".problem")
        expect(self.page.locator(".stale-marker")).to_contain_text(re.compile(r"last updated \d+[sm] ago"))
        for route in held_routes:
            route.abort()
        self.page.unroute(WORKERS_ROUTE)
        set_hidden(self.page, False)
        expect(self.page.locator(".problem, .stale-marker")).to_have_count(0)

    def test_deduplicates_trigger_retried_after_lost_responses(self) -> None:
        self.page.clock.install()
        self.open_page("/jobs/shell.job02")
        self.open_trigger_dialog()
        self.submit_dialog_and_discard_responses(TRIGGER_ROUTE)

        self.page.reload()
        for expected_count in (1, 2):
            self.open_trigger_dialog()
            self.submit_dialog()
            self.page.wait_for_url(re.compile("/runs/"))
            wait_until("no run is open", lambda: all(run["finished_at"] for run in call_api("/runs?job=shell.job02")))
            set_hidden(self.page, False)
            self.assert_text_shown("succeeded", "h1")
            self.assertEqual(count_runs("shell.job02"), expected_count)
            self.page.go_back()

    def test_resumes_job_again_after_lost_responses(self) -> None:
        self.page.clock.install()
        call_api("/pause", {"jobs": ["shell.job03"]})
        self.open_page("/jobs/shell.job03")
        self.click_button("Resume")
        self.submit_dialog_and_discard_responses(re.compile(r"/v1/resume\?"))

        call_api("/pause", {"jobs": ["shell.job03"]})
        self.page.reload()
        self.click_button("Resume")
        self.submit_dialog()
        self.assert_text_shown("Resumed shell.job03", "#toast")
        self.assertFalse(call_api("/jobs/shell.job03")["paused"])

    def test_fails_requests_and_sends_no_action_while_probes_are_unanswered(self) -> None:
        preview_route, held_routes = re.compile("/preview/trigger"), []
        self.page.clock.pause_at(datetime.now(UTC) + timedelta(hours=1))
        self.open_page("/jobs/shell.job04")
        for url_pattern in (SESSION_ROUTE, preview_route):
            self.page.route(url_pattern, lambda route: held_routes.append(route))
        with self.page.expect_request(preview_route):
            self.click_button("Trigger")
            self.page.clock.fast_forward(1)

        # The preview's own timeout is an hour. The fifth probe times out after 19 seconds.
        for probe_delay in (2_000, 500, 500, 500, 500):
            with self.page.expect_request(SESSION_ROUTE):
                self.page.clock.fast_forward(probe_delay)
            self.assert_text_shown("Loading the preview", "dialog")
            with self.page.expect_event("requestfailed", lambda request: "/session" in request.url):
                self.page.clock.fast_forward(3_000)
        self.assert_text_shown("the server has stopped responding", "dialog .preview")

        self.submit_dialog()
        self.advance_clock_until_dialog_shows("the action was not sent, because")
        self.assertEqual(count_runs("shell.job04"), 0)
        for route in held_routes:
            route.abort()


@unittest.skipUnless(len(SERVERS) == 3, "requires three servers")
class OutageTest(ShellTestCase):
    JOB_YAML = "jobs: { outage.load: { run: 'true' } }"

    def setUp(self) -> None:
        super().setUp()
        self.own_id = call_api("/status")["server"]
        self.other_ids = [server_id for server_id in SERVERS if server_id != self.own_id]

    def transfer_leadership(self, server_id: int) -> None:
        def try_transfer() -> bool:
            if find_leader() != server_id:
                with contextlib.suppress(OSError):
                    call_api(f"/cluster/servers/{server_id}/lead", {})
            return find_leader() == server_id

        wait_until(f"server {server_id} is the leader", try_transfer)

    @contextlib.contextmanager
    def expect_recovery(self) -> Iterator[None]:
        yield
        set_hidden(self.page, False)
        expect(self.page.locator(".problem, .stale-marker")).to_have_count(0)

    def test_applies_action_once_across_failover(self) -> None:
        leader_id, launches = self.other_ids[0], []
        # Timers still run, but the retry timeout never expires, however long the election takes.
        self.page.clock.set_fixed_time(datetime.now(UTC))
        self.open_page("/jobs/outage.load")
        self.open_trigger_dialog()
        self.transfer_leadership(leader_id)
        with contextlib.ExitStack() as outage:

            def fail_over_after_commit(route: Route) -> None:
                launches.append(route.fetch().json()["launch"])
                outage.enter_context(suspend_servers(leader_id))
                route.abort()

            self.page.route(TRIGGER_ROUTE, fail_over_after_commit, times=1)
            self.submit_dialog()
            self.page.wait_for_url(re.compile("/runs/"))
            self.assertNotEqual(call_api("/status")["leader"], leader_id)
            self.assert_text_shown(launches[0])
        self.assertEqual([run["launch"] for run in call_api("/runs?job=outage.load")], launches)

    def test_reports_hung_leader(self) -> None:
        self.transfer_leadership(self.own_id)
        self.page.clock.install()
        self.open_page("/cluster")
        with self.expect_recovery(), suspend_servers(self.own_id):
            with self.page.expect_request(SESSION_ROUTE):
                self.page.clock.fast_forward(2_000)
            self.page.clock.fast_forward(3_000)
            self.assert_text_shown("The server did not respond", ".problem")
            self.assert_text_shown("Stale data: last updated", ".stale-marker")
            self.save_screenshot("hung-leader")

    def test_reports_lost_quorum_to_every_token(self) -> None:
        token = run_stagger("token", "create", "outage-analyst", "--role", "read", "--team", "outage")
        links = [run_stagger("link"), run_stagger("link", token=token)]
        self.open_page("/sql", token)
        with self.expect_recovery(), suspend_servers(*self.other_ids):
            self.assert_text_shown("has no connection to a leader", ".problem")
            for link in links:
                self.page.goto("about:blank")
                self.context.request.get(link, max_redirects=0)
                self.page.goto("/cluster")
                self.assert_text_shown("The workers are unknown")
                expect(self.page.locator("main .badge")).to_have_text(
                    ["voter" if server_id == self.own_id else "unreachable" for server_id in sorted(SERVERS)]
                )
            self.assert_text_shown("The cluster has no leader")
            self.save_screenshot("no-quorum")
            self.click_link("Pools", "aside")
            self.assert_text_shown("has no connection to a leader", ".problem")
            self.page.go_back()
            self.assertEqual(self.context.request.get("/api/v1/jobs").status, 503)
        expect(self.page.locator(".workers .badge.good").first).to_have_text("connected")
