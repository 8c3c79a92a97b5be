"""Tests the Mute dialog, the notice on a muted job's page, and the list of mutes."""

from playwright.sync_api import expect

from .cluster import call_api, run_stagger
from .page_test_case import XSS_PAYLOAD, PageTestCase


class MuteTest(PageTestCase):
    JOB_YAML = """
pools: { mutes-db: { slots: 1, team: mutes } }
jobs: { mutes.load: { run: 'true', pool: mutes-db } }
"""

    def test_mutes_job_pool_and_team_and_unmutes(self) -> None:
        self.open_page("/jobs/mutes.load", run_stagger("token", "create", "mutes", "--grant", "operate:mutes"))
        self.click_button("Mute")
        self.page.get_by_label("Duration", exact=False).last.select_option(label="1 day")
        self.page.get_by_label("Note").fill(XSS_PAYLOAD)
        self.click_button("Mute", "dialog")
        self.assert_text_shown(f"by mutes: {XSS_PAYLOAD}")
        self.assertEqual(call_api("/audit?action=mute&team=mutes")[0]["detail"], f"for 1d: {XSS_PAYLOAD}")

        self.click_link("mutes-db")
        self.assert_text_shown("A pool of team mutes")
        self.click_button("Mute")
        self.click_button("Mute", "dialog")
        self.assert_text_shown("The alerts of pool mutes-db for team mutes are muted")

        self.click_link("muted")
        self.click_button("Mute a team")
        self.click_button("Mute", "dialog")
        targets = self.page.locator("main tbody a")
        expect(targets).to_have_text(["pool mutes-db for team mutes", "team mutes", "job mutes.load"])
        self.check_view("mutes")
        self.click_button("Unmute")
        expect(targets).to_have_text(["team mutes", "job mutes.load"])
