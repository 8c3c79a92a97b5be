"""Tests repairing a run that is still open."""

from playwright.sync_api import expect

from .cluster import trigger_job
from .page_test_case import PageTestCase


class MarkPageTest(PageTestCase):
    JOB_YAML = """
jobs:
  marks.etl:
    tasks:
      wait: { run: "true", worker: { host: absent } }
      load: { run: test $STAGGER_ITEM = us, for_each: [eu, us] }
      report: { run: "true", needs: load }
  marks.raw: { schedule: "@yearly", run: "true" }
  marks.sum: { schedule: "@yearly", run: "true", after: marks.raw }
"""

    def test_reruns_item_marks_task_and_previews_downstream_backfill(self) -> None:
        self.open_page(f"/runs/{trigger_job('marks.etl')}?task=load&item=0")
        self.assert_text_shown("upstream failed")
        self.click_button("Rerun task")
        self.page.get_by_label("Only load [eu]").check()
        self.assert_text_shown("The run is open", "dialog")
        self.click_button("Run again", "dialog")
        self.assert_text_shown("Output of load [eu], attempt 2")
        self.assert_text_shown("failed", ".attempt-panel .badge")
        self.assert_text_shown("upstream failed")

        self.click_button("Mark")
        self.page.get_by_label("Only load [eu]").uncheck()
        self.page.get_by_label("Note").fill("<b>loaded</b> by hand")
        expect(self.page.locator("dialog .preview")).to_have_attribute("aria-busy", "false")
        self.assert_text_shown("Released: report", "dialog")
        self.check_view("mark")
        self.click_button("Mark", "dialog")
        self.assert_text_shown("The task was marked as succeeded by")
        self.assert_text_shown("<b>loaded</b> by hand")
        self.save_screenshot("marked")

        self.page.goto("/jobs/marks.raw")
        self.click_button("Backfill")
        self.page.get_by_label("First date").fill("2020-01-01")
        self.page.get_by_label("Last date").fill("2021-01-01")
        self.page.get_by_label("Also tasks and jobs that depend on these runs").check()
        self.assert_text_shown("marks.sum2020-01-01 to 2021-01-012", "dialog")
        self.save_screenshot("downstream-backfill")
