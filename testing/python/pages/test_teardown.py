"""Tests cancelling a run that has a teardown."""

from .cluster import trigger_job
from .page_test_case import PageTestCase


class TeardownPageTest(PageTestCase):
    JOB_YAML = """
jobs:
  teardown.etl:
    tasks:
      load: sleep 600
      drop: { run: "true", needs: load, when: teardown, worker: { host: absent } }
"""

    def test_offers_force_cancel_for_teardown_without_worker(self) -> None:
        self.open_page("/runs/" + trigger_job("teardown.etl", "running"))
        self.click_button("Cancel")
        self.click_button("Cancel the run", "dialog")
        self.assert_text_shown("the run ends after its teardown: drop: waiting for a worker with host=absent")
        self.click_button("Force cancel")
        self.check_view("force-cancel")
        self.click_button("Stop the teardown", "dialog")
        self.assert_text_shown("cancelled", "h1")
