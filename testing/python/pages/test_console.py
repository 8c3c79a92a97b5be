"""Tests the SQL console."""

import re

from playwright.sync_api import expect

from .page_test_case import XSS_PAYLOAD, PageTestCase


class ConsoleTest(PageTestCase):
    def run_console_query(self, query):
        self.page.get_by_label("Query").fill(query)
        self.page.keyboard.press("Control+Enter")

    def test_runs_query_renders_chart_and_downloads_csv(self):
        self.open_page("/sql")
        self.page.get_by_label("Query").fill(f"SELECT '{XSS_PAYLOAD}' AS name, value FROM range(1, 5000)")
        self.page.keyboard.press("Control+Enter")
        self.assert_text_shown("The first 1,000 rows")
        self.assert_text_shown("value by name")
        with self.page.expect_download() as download:
            self.click_button("CSV")
        self.assertEqual(len(download.value.path().read_text().splitlines()), 5000)
        self.page.reload()
        self.assert_text_shown(XSS_PAYLOAD, "tbody")
        for example in self.page.get_by_label("Examples").locator("option").all_inner_texts()[1:]:
            with self.page.expect_response(re.compile("/sql")) as response_info:
                self.page.get_by_label("Examples").select_option(example)
            self.assertTrue(response_info.value.ok, example)
        self.page.goto("/sql?q=SELECT+nothing")
        self.assert_text_shown("nothing", "[role=alert]")

    def test_renders_query_results_losslessly(self):
        self.open_page("/sql")
        self.run_console_query(
            """SELECT 'a' AS state, 'b' AS state, 9007199254740993 AS "2", 'NaN'::float8 AS "1",
            TIMESTAMPTZ '2027-01-02 03:04:05.678' AS time, '2027-13-45T00:00:00Z' AS text"""
        )
        expect(self.page.locator("th")).to_have_text(["state", "state", "2", "1", "time", "text"])
        expect(self.page.locator("td")).to_have_text(
            ["a", "b", "9007199254740993", "NaN", "2027-01-02T03:04:05.678Z", "2027-13-45T00:00:00Z"]
        )
        self.run_console_query("SELECT * FROM (VALUES ('loss', -0.25), ('gain', 0.75)) AS changes(name, amount)")
        expect(self.page.locator(".labelled-bars span")).to_have_text(["loss", "-0.25", "gain", "0.75"])
        styles = self.page.locator(".labelled-bars i").evaluate_all("bars => bars.map(bar => bar.style.cssText)")
        self.assertEqual(styles, ["left: 0%; width: 25%;", "left: 25%; width: 75%;"])

    def test_cancels_query_and_retains_draft(self):
        requests = []
        self.open_page("/sql")
        self.page.on("request", lambda request: requests.append(request) if "/v1/sql" in request.url else None)
        self.run_console_query("SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 1")
        self.page.keyboard.press("Control+Enter")
        self.click_button("Cancel")
        self.assert_text_shown("was cancelled", "[role=alert]")
        self.page.get_by_label("Query").fill("SELECT 'draft'")
        self.click_button("Local", "aside")
        expect(self.page.get_by_label("Query")).to_have_value("SELECT 'draft'")
        self.assertEqual(len(requests), 1)
        self.page.get_by_role("link", name="Cluster").click()
        self.page.get_by_role("link", name="SQL").click()
        expect(self.page.get_by_label("Query")).to_have_value("SELECT 'draft'")
