"""Tests the page of a run, and its log viewer."""

import re

from playwright.sync_api import Locator, Route, expect

from .cluster import WORK_DIRECTORY, call_api, run_stagger, trigger_job, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase

LONG_ITEM = "x" * 128
# More rows than fit the viewer's maximum scroll height.
LOG_LINE_COUNT = 500_000
LOG_END = b"\x1b[1;31mred\x1b[0m \xff\r\n 10%\r100%\n" + b"y" * 20_000 + b"needle\n" + XSS_PAYLOAD.encode() + b"\n"


class RunPageTest(PageTestCase):
    JOB_YAML = f"""
pools: {{ runpage: {{ slots: 8 }}, runpage-paused: {{ slots: 1 }} }}
jobs:
  runpage.items:
    tasks:
      copy:
        run: 'echo "copying $STAGGER_ITEM"; test $STAGGER_ITEM != 54 -o -e runpage-fixed'
        for_each: [{", ".join(f"'{index}'" for index in range(55))}, {LONG_ITEM}]
        pool: runpage
      report: {{ run: echo reported, needs: copy }}
  runpage.live:
    tasks:
      stream:
        run: |
          seq 100
          for file in a b c; do until [ -e runpage-$file ]; do sleep 0.05; done; echo line $file; done
          sleep 600
      check: {{ run: 'false', pool: runpage-paused }}
  runpage.blocked:
    run: 'echo first line; until [ -e runpage-more ]; do sleep 0.05; done; echo second line; sleep 600'
  runpage.large: {{ run: 'seq {LOG_LINE_COUNT}; cat runpage-log-end' }}
  runpage.retried: {{ run: 'echo attempt $STAGGER_ATTEMPT; test $STAGGER_ATTEMPT = 2', retries: 1, backoff: 1ms }}
  runpage-retries.gated:
    run: 'echo attempt $STAGGER_ATTEMPT; until [ -e runpage-fail-$STAGGER_ATTEMPT ]; do sleep 0.05; done; false'
    retries: 2
    backoff: 1ms
  runpage.contended: {{ run: 'test -e runpage-repaired' }}
"""

    def get_log_row(self, text: str) -> Locator:
        return self.page.get_by_role("log").locator(".log-row").filter(has_text=re.compile(f"^{text}\n$"))

    def poll_now(self) -> None:
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def test_opens_on_failure_and_shows_each_try(self) -> None:
        launch = trigger_job("runpage.items", "failed")
        self.open_page(f"/runs/{launch}")
        self.assert_text_shown("copying 54", "[role=log]")
        self.assert_text_shown("copy [54]", ".attempt-list tbody tr")
        self.assert_text_shown("1 to 50 of 56 attempts")
        expect(self.page.locator(".graph-node[data-id=copy]")).to_have_accessible_name("copy, failed, 1 of 56")
        self.assert_text_shown("data date " + call_api(f"/runs/{launch}")["date"])
        expect(self.page.get_by_role("link", name="runpage", exact=True)).to_have_attribute("href", "/pools/runpage")

        self.click_button("55 succeeded")
        self.assert_text_shown("1 to 50 of 55 attempts")
        self.click_link("Last page")
        self.assert_text_shown("51 to 55 of 55 attempts")
        self.page.get_by_label("Search tasks and items").fill("XXX")
        expect(self.page.locator(".attempt-list tbody tr")).to_have_count(1)
        self.assert_text_shown("copying 54", "[role=log]")
        self.click_link(f"copy [{LONG_ITEM}]")
        self.assert_text_shown("copying xxx", "[role=log]")
        self.check_view("run")
        self.click_link("Show its log")
        self.assert_text_shown("copying 54", "[role=log]")

        (WORK_DIRECTORY / "runpage-fixed").touch()
        self.click_button("Rerun")
        self.click_button("Run again", "dialog")
        self.assert_text_shown("succeeded", "h1")
        self.assert_text_shown("try 2 of 2")
        self.assert_text_shown("succeeded", ".attempt-panel .badge")
        self.assert_text_shown("from try 1", ".attempt-list")
        expect(self.page.locator(".attempt-list tbody tr").first).to_contain_text("copy [54] #2")
        expect(self.page.get_by_role("group", name="State").get_by_role("button")).to_have_text(
            ["All 57", "57 succeeded"]
        )
        self.click_link("Try 1 failed")
        self.assert_text_shown("failed", "h1")
        self.assert_text_shown("Output of copy [54], attempt 1")
        expect(self.page.get_by_role("button", name="Rerun", exact=True)).to_have_count(0)

        # “Show the current attempt” has this URL, even if the task did not start in that try.
        self.page.goto(f"/runs/{launch}?try=1&task=report&item=0")
        self.assert_text_shown("upstream failed", ".attempt-panel .badge")
        expect(self.page.locator(".attempt-panel .empty")).not_to_contain_text("no such task")

        self.page.goto(f"/runs/{launch}?task=copy&item=part%20377")
        self.assert_text_shown("The run has no item with the index “part 377”.", ".attempt-panel .empty")
        self.page.get_by_label("Search tasks and items").fill("copy [54] ")
        expect(self.page.locator(".attempt-list tbody tr")).to_have_count(1)
        self.click_link("copy [54] #2")
        self.assert_text_shown("Output of copy [54], attempt 2")

    def test_opens_on_successful_retry_and_shows_tail_of_unavailable_log(self) -> None:
        self.open_page("/runs/" + trigger_job("runpage.retried", "succeeded"))
        self.assert_text_shown("attempt 2", "[role=log]")
        self.click_button("1 replaced")
        self.assert_text_shown("main", ".attempt-list tbody")
        expect(self.page.locator(".attempt-list .badge")).to_have_text(["failed"])

        expired = {"status": 410, "json": {"error": "the log has expired"}}
        self.page.route(re.compile(r"/log\?.*attempt=1"), lambda route: route.fulfill(**expired))
        self.click_link("Previous attempt")
        self.assert_text_shown("The log has expired. Only the last 2 KiB")
        self.assert_text_shown("attempt 1", "[role=log]")
        self.assert_text_shown("This attempt was replaced")
        self.click_link("Show the current attempt")
        self.assert_text_shown("attempt 2", "[role=log]")

    def test_moves_to_current_attempt_after_each_retry(self) -> None:
        def fail_attempt(attempt: int) -> None:
            (WORK_DIRECTORY / f"runpage-fail-{attempt}").touch()
            path = f"/runs/{launch}/timeline"
            wait_until(
                "the next attempt has started", lambda: call_api(path)["selection"]["attempt"]["attempt"] > attempt
            )

        launch = trigger_job("runpage-retries.gated", "running")
        self.addCleanup(call_api, f"/runs/{launch}/cancel", {})
        self.open_page(f"/runs/{launch}")
        self.assert_text_shown("attempt 1", "[role=log]")
        # The second link has the same URL as the first.
        for attempt in [1, 2]:
            fail_attempt(attempt)
            self.poll_now()
            self.click_link("Show the current attempt")
            self.assert_text_shown(f"attempt {attempt + 1}", "[role=log]")

    def test_keeps_choice_and_selection_after_rerun_by_other_user(self) -> None:
        launch = trigger_job("runpage.contended", "failed")
        self.open_page(f"/runs/{launch}")
        succeeded_tasks = self.page.get_by_label("Also tasks that succeeded")
        self.click_button("Rerun")
        self.assert_text_shown("1 task of 1 run will run again", "dialog")
        (WORK_DIRECTORY / "runpage-repaired").touch()
        run_stagger("rerun", launch, "--wait")
        self.assert_text_shown("select “Also tasks that succeeded”", "dialog .preview")
        expect(succeeded_tasks).not_to_be_checked()
        expect(self.page.get_by_role("button", name="Run again")).to_be_disabled()
        self.page.keyboard.press("Escape")
        self.poll_now()
        self.assert_text_shown("This attempt is from try 1, and a rerun replaced it")
        self.assert_text_shown("try 2 of 2")

        # The latest try's tab has the current URL.
        self.click_link("Try 2 succeeded")
        self.assert_text_shown("Output of main, attempt 2")
        self.click_button("Rerun")
        expect(succeeded_tasks).to_be_checked()
        self.page.keyboard.press("Escape")

        (WORK_DIRECTORY / "runpage-repaired").unlink()
        run_stagger("rerun", launch, "--all")
        self.assert_text_shown("This attempt is from try 2, and a rerun replaced it")
        self.click_link("Show its log")
        self.assert_text_shown("Output of main, attempt 3")

    def test_shows_history_gap_and_menu_of_seven_tries(self) -> None:
        def add_gap(route: Route) -> None:
            response = route.fetch()
            route.fulfill(response=response, json=response.json() | {"history_gap": "a history file is lost"})

        launch = trigger_job("runpage.retried", "succeeded")
        tries = [call_api(f"/runs/{launch}") | {"try": number} for number in range(1, 7)]
        self.page.route(re.compile(r"/tries\?"), lambda route: route.fulfill(json=tries))
        self.page.route(re.compile(r"/timeline\?"), add_gap)
        self.addCleanup(self.page.unroute_all, behavior="ignoreErrors")
        self.open_page(f"/runs/{launch}")
        self.assert_text_shown("Attempts may be missing, because a history file is lost")
        tabs, menu = self.page.get_by_role("navigation", name="Tries"), self.page.get_by_label("Try", exact=True)
        expect(tabs.get_by_role("link")).to_have_count(6)

        tries.append(tries[0] | {"try": 7})
        self.poll_now()
        expect(menu.locator("option")).to_contain_text([f"Try {number}, succeeded" for number in range(7, 0, -1)])
        expect(tabs).to_have_count(0)
        menu.select_option(index=6)
        self.assert_text_shown("try 1 of 7")
        expect(self.page).to_have_url(re.compile(r"\?try=1$"))

    def test_keeps_selection_and_follows_log_until_user_scrolls(self) -> None:
        call_api("/pools/runpage-paused/pause", {})
        launch = trigger_job("runpage.live")
        self.addCleanup(call_api, f"/runs/{launch}/cancel", {})
        # The whole log viewer must be on screen.
        self.page.set_viewport_size({"width": 1280, "height": 1400})
        self.open_page(f"/runs/{launch}")
        expect(self.get_log_row("100")).to_be_in_viewport()
        call_api("/pools/runpage-paused/resume", {})
        self.assert_text_shown("check failed", ".attempt-panel .notice")
        (WORK_DIRECTORY / "runpage-a").touch()
        expect(self.get_log_row("line a")).to_be_in_viewport()

        self.page.get_by_role("log").evaluate("log => log.scrollTo(0, 0)")
        (WORK_DIRECTORY / "runpage-b").touch()
        self.assert_text_shown("102 lines")
        expect(self.get_log_row("1")).to_be_in_viewport()
        self.click_button("Follow")
        (WORK_DIRECTORY / "runpage-c").touch()
        expect(self.get_log_row("line c")).to_be_in_viewport()

    def test_streams_log_and_cancels_run(self) -> None:
        self.open_page("/runs/" + trigger_job("runpage.blocked"))
        self.assert_text_shown("first line", "[role=log]")
        (WORK_DIRECTORY / "runpage-more").touch()
        expect(self.page.get_by_role("log")).to_have_text("first line\nsecond line\n")
        self.click_button("Cancel")
        self.click_button("Cancel the run", "dialog")
        self.assert_text_shown("cancelled", "h1")

    def test_searches_scrolls_and_downloads_large_log(self) -> None:
        (WORK_DIRECTORY / "runpage-log-end").write_bytes(LOG_END)
        self.open_page("/runs/" + trigger_job("runpage.large", "succeeded"))
        log, search_field = self.page.get_by_role("log"), self.page.get_by_label("Search the log")
        self.assert_text_shown("500,004 lines")
        self.assert_text_shown(f"needle\n{XSS_PAYLOAD}", "[role=log]")
        self.assertLess(log.locator("*").count(), 200)

        search_field.fill("RED")
        self.assert_text_shown("red \ufffd\n100%\nyyy", "[role=log]")
        search_field.fill("")
        expect(log.get_by_text("red", exact=True)).to_have_css("color", "rgb(242, 109, 109)")

        search_field.fill("23456")
        self.assert_text_shown("1 of 15 matches")
        self.click_button("Previous match")
        self.assert_text_shown("15 of 15 matches")
        expect(self.get_log_row("423456").locator("mark[aria-current]")).to_be_in_viewport()
        # A short scroll moves by its own length, although the scrollbar is scaled.
        log.evaluate("log => log.scrollBy(0, 200 * log.querySelector('.log-row').offsetHeight)")
        expect(self.get_log_row("423656")).to_be_in_viewport()
        self.click_button("Start")
        expect(self.get_log_row("1")).to_be_in_viewport()

        with self.page.expect_download() as download:
            self.click_link("Download")
        self.assertRegex(download.value.suggested_filename, r"^runpage\.large@[\w.-]+\.main\.0\.1\.log$")
        expected_log = "".join(f"{number + 1}\n" for number in range(LOG_LINE_COUNT)).encode() + LOG_END
        self.assertTrue(download.value.path().read_bytes() == expected_log)

    def test_resolves_only_chosen_outcomes_among_thousands(self) -> None:
        def mark_unknown(route: Route) -> None:
            route.fulfill(json=[run | {"state": "unknown", "finished_at": None} for run in route.fetch().json()])

        def record_verdict(route: Route) -> None:
            verdicts.append(route.request.post_data_json)
            route.fulfill(status=204)

        # Thousands of real unknown outcomes would take thousands of processes.
        launch, verdicts = trigger_job("runpage.retried", "succeeded"), []
        outcomes = [{"task": "main", "item": item} for item in [LONG_ITEM + "suffix", *map(str, range(5_000))]]
        self.page.route(re.compile(r"/tries\?"), mark_unknown)
        self.addCleanup(self.page.unroute_all, behavior="ignoreErrors")
        self.page.route(
            re.compile(r"/unresolved\?"),
            lambda route: route.fulfill(json={"is_whole_run": False, "outcomes": outcomes}),
        )
        self.page.route(re.compile(r"/resolve\?"), record_verdict)
        self.open_page(f"/runs/{launch}")
        self.click_button("Resolve")
        self.assert_text_shown("1 to 20 of 5,001 outcomes", "dialog")
        self.check_view("resolve")
        self.page.get_by_label("Search the outcomes").fill("SUFFIX")
        expect(self.page.locator(".verdict-fields select")).to_have_accessible_name(f"main [{LONG_ITEM}…]")
        self.page.get_by_label("Search the outcomes").fill("")
        self.click_button("Next", "dialog")
        self.page.get_by_label("main [20]").select_option("failed")
        self.page.get_by_label("Search the outcomes").fill("[499")
        self.page.get_by_label("Set all that match").select_option("rerun")
        self.assert_text_shown("run again: main [499], main [4990], main [4991], and 8 more", "dialog")
        self.assert_text_shown("and 4,986 more", "dialog")
        self.click_button("Record it", "dialog")
        self.assert_text_shown("Resolved 12 outcomes", "#toast")
        expected = {"20": "failed", "499": "rerun"} | {str(item): "rerun" for item in range(4_990, 5_000)}
        self.assertEqual({request["item"]: request["verdict"] for request in verdicts}, expected)

        # One request covers a task only if no other item can become unknown.
        def reject_verdict(route: Route) -> None:
            verdicts.append(route.request.post_data_json)
            reason = {"cause": "no unknown attempt matches", "remedy": {"code": "show_run"}}
            route.fulfill(status=409, json={"error": "see `stagger show`", "reasons": [reason]})

        state_counts = {"unknown": len(outcomes), "running": 1}
        self.page.route(re.compile("limit=0"), lambda route: route.fulfill(json={"state_counts": state_counts}))
        self.page.route(re.compile(r"/resolve\?"), reject_verdict)
        self.click_button("Resolve")
        self.page.get_by_label("Set all").select_option("succeeded")
        self.click_button("Record it", "dialog")
        self.assert_text_shown("Recorded 0 of 5,001", "dialog")
        self.assert_text_shown("no unknown attempt matches: check the run's current state on its page", "dialog")
        self.assertTrue(all("item" in request for request in verdicts))
        self.assertLess(len(verdicts), 20)

        del state_counts["running"]
        verdicts.clear()
        self.page.route(re.compile(r"/resolve\?"), record_verdict)
        self.click_button("Record it", "dialog")
        self.assert_text_shown("Resolved 5,001 outcomes", "#toast")
        self.assertEqual(verdicts, [{"task": "main", "verdict": "succeeded"}])
