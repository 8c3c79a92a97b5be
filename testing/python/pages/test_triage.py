"""Tests the root cause of a blocked run, and the page of its impact."""

from playwright.sync_api import expect

from .cluster import call_api, run_stagger, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase


class TriagePageTest(PageTestCase):
    JOB_YAML = f"""
defaults: {{ schedule: "@yearly" }}
jobs:
  triage.load: {{ run: "false", owner: operator }}
  triage-ops.total: {{ run: "true", after: triage.load }}
  triage.report: {{ run: "true", after: triage-ops.total, owner: "{XSS_PAYLOAD}" }}
  triage.archive: {{ run: "true", after: triage.report }}
"""

    def start_backfill(self, job: str, expected_state: str) -> str:
        run_stagger("backfill", job, "--from", "2020-01-01T00:00", "--to", "2020-01-01T00:00")
        wait_until(f"{job} is {expected_state}", lambda: call_api(f"/runs?job={job}&state={expected_state}"))
        launch: str = call_api(f"/runs?job={job}")[0]["launch"]
        return launch

    def test_follows_root_cause_to_its_impact_within_team(self) -> None:
        failed_launch = self.start_backfill("triage.load", "failed")
        other_launch = self.start_backfill("triage-ops.total", "queued")
        launch = self.start_backfill("triage.report", "queued")
        for open_launch in [other_launch, launch]:
            self.addCleanup(call_api, f"/runs/{open_launch}/cancel", {})
        token = run_stagger("token", "create", "triage-analyst", "--role", "read", "--team", "triage")
        self.open_page(f"/runs/{launch}", token)
        self.assert_text_shown(f"{other_launch} of team triage-opsqueuedThe run is queued.", ".causes")
        self.assert_text_shown(f"{failed_launch}failedOwner: operatorThe run has ended as failed (exit", ".causes")
        expect(self.page.get_by_role("link", name="triage-ops")).to_have_count(0)
        expect(self.page.get_by_role("link", name="Impact", exact=True)).to_have_attribute(
            "href", f"/runs/{launch}/impact"
        )
        self.save_screenshot("root-cause")

        self.click_link("Everything that it blocks")
        self.assert_text_shown("teams that you cannot read: triage-ops (1 job, 1 blocked run).")
        rows = self.page.locator("tbody tr")
        expect(rows).to_contain_text([f"{launch}{XSS_PAYLOAD}blocked", "triage.archivenot blocked"])
        self.check_view("impact")
        self.click_button("Blocked")
        expect(rows).to_have_count(1)
