"""Tests every view with 100,000 jobs, a run of 10,000 items and a year of hourly runs."""

import os
import re

from playwright.sync_api import expect

from .cluster import WORK_DIRECTORY
from .page_test_case import PageTestCase
from .views import find_items_launch, list_views

# More elements than this take too long to draw.
MAX_ELEMENT_COUNT = 4_000


class ScaleTest(PageTestCase):
    def test_draws_each_view_with_its_totals(self):
        for name, (path, expected_pattern) in list_views().items():
            with self.subTest(name):
                self.open_page(path)
                expect(self.page.locator("main")).to_contain_text(re.compile(expected_pattern))
                expect(self.page.locator(".problem")).to_have_count(0)
                self.assertLess(self.page.locator("*").count(), MAX_ELEMENT_COUNT)
                # The test of each view checks it with longer names than these.
                if "SCREENSHOT_DIRECTORY" in os.environ:
                    self.check_view(f"large-{name}")

    def test_finds_and_reruns_item_among_10000(self):
        self.open_page(f"/runs/{find_items_launch()}")
        self.assert_text_shown("item 9750", "[role=log]")
        self.page.get_by_label("Search tasks and items").fill("9999")
        self.click_link("main [9999]")
        self.assert_text_shown("item 9999", "[role=log]")

        (WORK_DIRECTORY / "scale-fixed").touch()
        self.click_button("Rerun")
        self.assert_text_shown("Except 9,999 items that succeeded", "dialog")
        self.click_button("Run again", "dialog")
        self.assert_text_shown("succeeded", "h1")
        expect(self.page.locator("main")).not_to_contain_text("exit code 1")
