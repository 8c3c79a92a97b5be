"""Tests sequences of actions that span several pages."""

import os
import re
import subprocess

from playwright.sync_api import expect

from .cluster import WORK_DIRECTORY, call_api, run_stagger, trigger_job, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase


class WorkflowTest(PageTestCase):
    JOB_YAML = """
pools: { sales-db: { slots: 2 } }
jobs:
  sales.load:
    schedule: 0 3 * * *
    timezone: Europe/Berlin
    end: 2026-01-01
    params: { note: plain }
    tasks:
      extract: { run: echo $STAGGER_ITEM, for_each: [eu, us], pool: sales-db, slots: 2 }
      load: { run: 'echo "$STAGGER_PARAM_NOTE"; test -e sales-fixed', needs: extract }
      report: { run: 'true', needs: load }
  ops.daily: { schedule: '@daily', run: 'true' }
  ops.lost:
    run: 'echo $STAGGER_ITEM >> ops-marks; until [ -e ops-go ]; do sleep 0.05; done'
    for_each: [eu, us, za]
    worker: { id: ops }
"""

    def start_worker(self):
        command = [os.environ["STAGGER_BINARY"], "worker", "--data=ops-worker", "--label=id=ops"]
        worker = self.enterContext(subprocess.Popen(command, cwd=WORK_DIRECTORY, stderr=subprocess.DEVNULL))
        self.addCleanup(worker.terminate)
        return worker

    def test_signs_in_at_deep_link_and_restricts_ui_to_token_scope(self):
        self.assertEqual(self.page.goto("/jobs?search=sales").status, 401)
        self.page.get_by_label("Token").fill(run_stagger("token", "create", "sales-analyst", "--grant=read:sales"))
        self.page.keyboard.press("Enter")
        self.assert_text_shown("sales.load")
        self.page.get_by_role("link", name="sales.load").click()
        self.assert_text_shown("Every day at 03:00 (Europe/Berlin)")
        expect(self.page.locator("main button:not(.sort, .choices *)")).to_have_count(0)
        self.assertEqual(self.page.evaluate("document.cookie"), "")
        self.page.goto("/jobs/ops.daily")
        self.assert_text_shown("limited to team sales")
        self.click_button("Sign out", "aside")
        expect(self.page.get_by_label("Token")).to_be_visible()

    def test_triggers_job_and_reruns_failed_run(self):
        self.open_page("/jobs/sales.load")
        self.click_button("Trigger")
        self.page.get_by_label("note").fill(XSS_PAYLOAD)
        self.click_button("Launch now", "dialog")
        self.assert_text_shown("failed", "h1")
        # The page stays on the attempt that was running when it opened.
        self.page.reload()
        self.assert_text_shown(XSS_PAYLOAD, "[role=log]")
        expect(self.page.get_by_role("link", name="report, upstream failed")).to_be_visible()
        expect(self.page.locator("main img")).to_have_count(0)
        self.page.get_by_role("link", name="extract, succeeded").click()
        self.assert_text_shown("Output of extract [us]")

        self.page.get_by_role("link", name="Overview").click()
        self.page.get_by_role("searchbox").fill("sales")
        self.page.get_by_role("link", name="sales.load").click()
        (WORK_DIRECTORY / "sales-fixed").touch()
        self.click_button("Rerun")
        self.click_button("Run again", "dialog")
        self.assert_text_shown("succeeded", "h1")
        self.assert_text_shown("try 2")

    def test_resolves_each_unknown_outcome_separately(self):
        launch, marks = trigger_job("ops.lost"), WORK_DIRECTORY / "ops-marks"
        worker = self.start_worker()
        wait_until("every item has started", lambda: marks.exists() and len(marks.read_text().split()) == 3)
        worker.kill()
        worker.wait()
        self.start_worker()
        wait_until("three outcomes are unknown", lambda: len(call_api(f"/runs/{launch}/unresolved")["outcomes"]) == 3)
        self.open_page("/runs?state=unknown&team=ops")
        self.page.locator("tbody a").first.click()
        self.click_button("Resolve")
        self.click_button("Record it", "dialog")
        self.assert_text_shown("choose at least one verdict", "dialog")
        self.page.get_by_label("Set all").select_option("succeeded")
        self.page.get_by_label("main [us]").select_option("rerun")
        self.page.get_by_label("main [za]").select_option("")
        for effect in ("recorded as succeeded: main [eu]", "run again: main [us]", "stay unknown: main [za]"):
            self.assert_text_shown(effect, "dialog")
        (WORK_DIRECTORY / "ops-go").touch()
        conflict = {"status": 409, "json": {"error": "a conflict"}}
        # The verdicts are sent concurrently, so either can arrive first.
        self.page.route(
            re.compile(r"/resolve\?"),
            lambda route: route.fulfill(**conflict) if '"eu"' in route.request.post_data else route.fallback(),
        )
        self.click_button("Record it", "dialog")
        self.assert_text_shown("Recorded 1 of 2. main [eu]: a conflict", "dialog")
        expect(self.page.get_by_label("main [us]")).to_be_disabled()
        self.page.unroute_all()
        self.click_button("Record it", "dialog")
        self.assert_text_shown("main [us] #2")

        self.click_button("Resolve")
        expect(self.page.locator("dialog select")).to_have_count(1)
        self.page.get_by_label("main [za]").select_option("succeeded")
        self.click_button("Record it", "dialog")
        self.assert_text_shown("succeeded", "h1")
        query = "SELECT item FROM attempts WHERE job = 'ops.lost' AND attempt > 1"
        self.assertEqual(call_api("/sql", {"query": query}), [{"item": "us"}])

    def test_pauses_and_resumes_job(self):
        self.open_page("/jobs/ops.daily")
        self.click_button("Pause")
        self.click_button("Pause", "dialog")
        self.assert_text_shown("None while it is paused")
        self.click_button("Resume")
        self.click_button("Resume", "dialog")
        self.page.get_by_role("button", name="Pause").wait_for()
