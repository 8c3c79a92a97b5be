"""Tests how the page of a run shows object items and large outputs."""

from pathlib import Path

from playwright.sync_api import expect

from .cluster import trigger_job
from .page_test_case import PageTestCase


class OutputsTest(PageTestCase):
    JOB_YAML = """
jobs:
  outputs.export:
    for_each: [{ table: orders, region: eu }]
    run: printf 'rows=7\\nfile=%0500000d\\n' 0 > $STAGGER_OUTPUT
"""

    def test_names_object_item_and_downloads_large_output(self) -> None:
        launch = trigger_job("outputs.export", "succeeded")
        self.open_page(f"/runs/{launch}")
        self.assert_text_shown("main [table=orders,region=eu]", ".attempt-list tbody tr")
        self.assert_text_shown("Output of main [table=orders,region=eu], attempt 1")
        expect(self.page.locator("code.long-value")).to_have_text(
            ['{"table":"orders","region":"eu"}', '{"rows":"7","file":"[500002 bytes omitted]"}']
        )
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name="Download all 0.5 MiB").click()
        self.assertEqual(Path(download.value.path()).read_text(), f"rows=7\nfile={'0' * 500_000}\n")
        self.check_view("run-outputs")
