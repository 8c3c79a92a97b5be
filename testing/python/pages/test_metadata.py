"""Tests of metadata, task groups, typed parameters and pause notes."""

import json
import re

from playwright.sync_api import expect

from .cluster import call_api, trigger_job
from .page_test_case import XSS_PAYLOAD, PageTestCase

RUNBOOK_URL = "https://wiki.example.com/orders"


class MetadataTest(PageTestCase):
    JOB_YAML = f"""
jobs:
  metadata.other: {{ tags: metadata-tag, owner: operator }}
  metadata.orders:
    description: Loads the orders. {XSS_PAYLOAD}
    owner: analyst@example.com
    tags: [metadata-tag, tier-1]
    runbook_url: {RUNBOOK_URL}
    overlap: allow
    params:
      day: {{ type: date, default: }}
      full: {{ type: boolean, default: no, description: Reloads every partition. }}
      limit: {{ type: integer, default: 10 }}
      region: {{ choices: [eu, us], default: eu }}
    run: "true"
    tasks:
      fetch-a: {{ group: extract }}
      fetch-b: {{ group: extract }}
      load-a: {{ group: load, needs: fetch-a }}
      load-b: {{ group: load, needs: fetch-b, run: "false", owner: operator, description: Loads the second source. }}
      mail: {{ group: report, needs: load-a }}
      publish: {{ group: report, needs: load-b }}
"""

    def test_shows_metadata_groups_parameters_and_pause_note(self) -> None:
        launch = trigger_job("metadata.orders", "failed")
        self.open_page(f"/runs/{launch}")
        expect(self.page.get_by_role("link", name="wiki.example.com/orders")).to_have_attribute("href", RUNBOOK_URL)
        self.assert_text_shown("Loads the second source.")
        titles = self.page.locator(".graph-node title")
        expect(titles.filter(has_text="load-b, failed")).to_have_count(1)
        expect(titles.filter(has_text="report (2 tasks), upstream failed, 1 of 2")).to_have_count(1)
        self.save_screenshot("metadata-run")
        self.page.get_by_role("button", name="extract (2 tasks)").press("Enter")
        expect(self.page.locator('.graph-node[data-id="fetch-a"]')).to_be_focused()
        self.page.get_by_role("button", name="report (2 tasks)").click()
        expect(titles).to_have_count(6)
        self.click_button("Collapse groups")
        expect(self.page.get_by_role("button", name="load (2 tasks), failed")).to_have_attribute("aria-current", "true")

        self.click_link("metadata-tag")
        self.assert_text_shown("metadata.other", "main tbody")
        self.save_screenshot("metadata-jobs")
        self.page.get_by_label("Search jobs").fill("ANALYST orders")
        expect(self.page.locator("main tbody tr")).to_have_count(1)
        self.click_link("metadata.orders")
        self.assert_text_shown(XSS_PAYLOAD, "p.description")
        self.click_button("Pause")
        self.page.get_by_label("Note").fill("vendor outage")
        self.click_button("Pause", "dialog")
        self.assert_text_shown("by root (vendor outage)", "main > .notice")
        self.save_screenshot("metadata-job")

        self.click_button("Trigger")
        expect(self.page.get_by_label("full")).to_have_accessible_description("Reloads every partition.")
        self.assert_text_shown("Data date", "dialog")
        self.check_view("metadata-trigger")
        self.page.get_by_label("day", exact=True).fill("2027-01-05")
        self.page.get_by_label("full").check()
        self.page.get_by_label("limit").fill("007")
        self.page.get_by_label("region").select_option("us")
        self.click_button("Launch now", "dialog")
        self.page.wait_for_url(re.compile("/runs/"))
        run = call_api("/runs/" + self.page.url.split("/runs/")[1].split("?")[0])
        expected = {"day": "2027-01-05", "full": "true", "limit": "7", "region": "us"}
        self.assertEqual(json.loads(run["params"]), expected)
