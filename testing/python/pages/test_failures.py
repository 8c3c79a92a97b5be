"""Tests the list of unresolved failures, the Acknowledge dialog, and the events on a pool's page."""

from playwright.sync_api import expect

from .cluster import call_api, run_stagger, trigger_job, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase


class FailuresTest(PageTestCase):
    JOB_YAML = """
pools: { failures-db: { slots: 2, team: failures } }
jobs: { failures.load: { schedule: '0 0 1 1 *', run: exit 3, pool: failures-db } }
"""

    def test_acknowledges_range_and_then_all_failures_of_job(self) -> None:
        run_stagger("backfill", "failures.load", "--from", "2020-01-01", "--to", "2021-01-01")
        for _ in range(2):
            trigger_job("failures.load", "failed")
        wait_until("the backfill to fail", lambda: sum(r["times"] for r in call_api("/failures?team=failures")) == 4)

        self.open_page("/", run_stagger("token", "create", "failures", "--grant", "operate:failures"))
        self.click_link("3 unresolved failures")
        self.assert_text_shown("(2 launches)")
        self.check_view("failures")
        rows = self.page.locator("main tbody tr", has_text="failures.load")
        rows.filter(has_text="2 launches").get_by_role("button", name="Acknowledge").click()
        self.assert_text_shown("releases no run", "dialog")
        self.page.get_by_label("Note").fill(XSS_PAYLOAD)
        self.click_button("Acknowledge", "dialog")
        expect(rows).to_have_count(2)
        detail = call_api("/audit?action=acknowledge&team=failures")[0]["detail"]
        self.assertEqual(detail, f"through 2022-01-01T00:00:00Z: {XSS_PAYLOAD}")

        rows.first.get_by_role("button", name="Acknowledge").click()
        self.page.get_by_label("All failures of failures.load").check()
        self.click_button("Acknowledge", "dialog")
        self.assert_text_shown("No failed or missed launch is unresolved.")

        self.click_link("Pools", "nav")
        self.click_link("failures-db")
        self.assert_text_shown("team failures; slots 2")
