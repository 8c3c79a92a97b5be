"""Tests the list of pools and a pool's page."""

import re

from playwright.sync_api import expect

from .cluster import call_api, run_stagger, trigger_job
from .page_test_case import PageTestCase

POOL = "pools_owner.db_" + "x" * 100
LONG_JOB = "pools_owner.failing_" + "x" * 108


class PoolTest(PageTestCase):
    # No worker has the label, so those attempts stay queued, and never become probes.
    JOB_YAML = f"""
pools:
  {POOL}: {{ slots: 3, team: pools_owner, team_weights: {{ pools_owner: 3 }} }}
  pools_owner.idle: {{ slots: 1, team: pools_owner }}
jobs:
  {LONG_JOB}: {{ run: 'false', pool: {POOL} }}
  pools_owner.failing: {{ run: 'false', pool: {POOL} }}
  pools_other.failing: {{ run: 'false', pool: {POOL} }}
  pools_other.probe: {{ run: 'false', pool: {POOL} }}
  pools_owner.items: {{ run: 'true', pool: {POOL}, for_each: 5, worker: {{ pools: absent }} }}
  pools_other.queued: {{ run: 'true', pool: {POOL}, worker: {{ pools: absent }} }}
"""

    def open_breaker(self) -> None:
        """Starts a new hold. A hold expires after 300 s, so each slow step is followed by a new one."""
        call_api(f"/pools/{POOL}/resume", {})
        for job in (LONG_JOB, "pools_owner.failing", "pools_other.failing"):
            trigger_job(job, "failed")

    def test_explains_and_ends_hold(self) -> None:
        for job in ("pools_owner.items", "pools_other.queued"):
            self.addCleanup(call_api, f"/runs/{trigger_job(job)}/cancel", {})
        self.open_breaker()
        self.open_page("/pools?search=pools_owner&state=held")
        self.assert_text_shown("1 pool", ".pager")
        self.check_view("pools")
        self.click_link(POOL)
        self.assert_text_shown("The breaker is open for all teams", ".pool-condition")
        expect(self.page.locator(".pool-condition a")).to_have_text(
            [LONG_JOB, "pools_owner.failing", "pools_other.failing"]
        )
        self.assert_text_shown("3 (75%)")
        self.assert_text_shown("main[0], and 4 more items")
        self.assert_text_shown("2 rows for 6 attempts")
        self.assert_text_shown("5 jobs", "section:has(h2:text('Jobs in the last 3h'))")
        self.check_view("pool-held")

        token = run_stagger("token", "create", "pools-analyst", "--role", "operate", "--team", "pools_unrelated")
        self.open_breaker()
        trigger_job("pools_other.probe", "failed")
        self.open_page(f"/pools/{POOL}?hours=48", token)
        self.assert_text_shown("3 jobs of other teams", ".pool-condition")
        self.assert_text_shown("and 1 more", ".pool-condition")
        self.assert_text_shown("No job of your teams used the pool in this range.Other teams used")
        self.assert_text_shown("No attempt of your teams")
        expect(self.page.locator("tbody tr", has_text="Other teams").locator("td").nth(2)).to_have_text("6")
        expect(self.page.locator("main")).not_to_contain_text("pools_other")
        expect(self.page.locator("main > header button")).to_have_text(["Mute"])
        self.save_screenshot("pool-other-team")

        self.open_breaker()
        self.open_page(f"/pools/{POOL}?attempts_search=pools_other")
        self.assert_text_shown("1 attempt", "section:has(h2:has-text('Attempts')) .pager")
        self.click_button("End hold")
        self.assert_text_shown("Up to 3 of 6 queued attempts can start at once.", "dialog")
        self.check_view("pool-end-hold")
        self.click_button("End the hold", "dialog")
        self.assert_text_shown("queued attempts wait for a worker", ".pool-condition")
        self.click_link("Changes")
        self.assert_text_shown("close breaker", "main tbody")

    def test_pauses_and_resumes_linked_pool_and_rejects_unknown_pool(self) -> None:
        self.open_page("/pools/pools_owner.idle")
        self.assert_text_shown("pools_owner.idle", "h1")
        self.assert_text_shown("No job used the pool in this range.")
        self.save_screenshot("pool-idle")
        self.open_page("/pools?search=pools_owner.idle")
        self.click_button("Pause")
        self.click_button("Pause", "dialog")
        self.assert_text_shown("paused", "main tbody")
        self.click_link("pools_owner.idle")
        self.assert_text_shown("root paused the pool.", ".pool-condition")
        self.click_button("Resume")
        self.assert_text_shown("No attempt is queued.", "dialog")
        self.assertEqual(call_api("/pools/pools_owner.idle")["state"], "paused")
        self.click_button("Resume", "dialog")
        self.assert_text_shown("The pool has free slots")

        # With free slots, only `per_team` leaves no attempt startable.
        limited_pool = call_api("/pools/pools_owner.idle") | {"state": "paused", "waiting": 2, "startable": 0}
        limited_pool["retries_in_backoff"] = 4
        self.page.route(re.compile(r"/v1/pools/pools_owner.idle\??$"), lambda route: route.fulfill(json=limited_pool))
        self.open_page("/pools/pools_owner.idle")
        self.click_button("Resume")
        self.assert_text_shown("The pool's limits leave no slot for the 2 queued attempts now.", "dialog")
        self.assert_text_shown("4 retries in backoff will join the queue", "dialog")

        self.open_page("/pools/pools_owner.absent")
        self.assert_text_shown("Pool pools_owner.absent not found")
