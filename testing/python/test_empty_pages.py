"""Tests each view of a server that has no jobs, and then of a job that has never run."""

import os
import unittest

from pages.cluster import apply_jobs
from pages.page_test_case import PageTestCase
from playwright.sync_api import expect


class EmptyPageTest(PageTestCase):
    def check_views(self, expected_texts):
        for path, expected_text in expected_texts.items():
            with self.subTest(path):
                self.open_page(path)
                self.assert_text_shown(expected_text)
                expect(self.page.locator(".problem")).to_have_count(0)
                # The test of each view checks it with data, which includes the same controls.
                if "SCREENSHOT_DIRECTORY" in os.environ:
                    self.check_view("empty" + path.replace("/", "-"))

    def test_explains_each_empty_view(self):
        self.check_views(
            {
                "/": "There is no job yet",
                "/jobs": "There is no job yet",
                "/runs": "There are no runs",
                "/backfills": "no backfill",
                "/dependencies": "No job",
                "/pools": "There is no pool",
                "/forecast": "nothing to forecast",
                "/audit": "No ",
            }
        )
        apply_jobs("new", "{ pools: { db: { slots: 1 } }, jobs: { new: { run: 'true', pool: db } } }")
        self.check_views(
            {
                "/jobs/new": "The job has no runs",
                "/jobs/new/grid": "No run of this job exists",
                "/jobs/new/dependencies": "no job",
                "/pools/db": "No job used the pool",
            }
        )


if __name__ == "__main__":
    unittest.main()
