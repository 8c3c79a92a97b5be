"""Tests how the page of a run shows skips, joins and allowed failures."""

import re

from playwright.sync_api import expect

from .cluster import trigger_job
from .page_test_case import PageTestCase


class BranchingTest(PageTestCase):
    JOB_YAML = """
jobs:
  branching.orders:
    tasks:
      plan: echo 'mode=<b>delta</b>' > $STAGGER_OUTPUT
      full: { run: 'true', needs: plan, if: { plan.mode: full } }
      delta: { run: exit $STAGGER_ITEM, needs: plan, for_each: [0, 1, 99], skip_exit_codes: 99, max_failed_items: 1 }
      loaded: { needs: [full, delta], when: none_failed }
      audit: { run: exit 3, needs: loaded, allow_failure: true }
"""

    def test_explains_skip_join_and_allowed_failure(self) -> None:
        launch = trigger_job("branching.orders", "succeeded")
        self.open_page(f"/runs/{launch}?task=loaded")
        self.assert_text_shown("only joins other tasks", ".attempt-panel")
        self.assert_text_shown("allowed failure: delta: 1 of 3 items failed")
        for task, name in [("audit", "audit, failed, allowed"), ("delta", "delta, succeeded, 1/3")]:
            node = self.page.locator(f".graph-node[data-id={task}]")
            expect(node).to_have_accessible_name(name)
            expect(node).to_have_class(re.compile(r"\bwarn\b"))

        self.page.locator(".graph-node[data-id=full]").click()
        self.assert_text_shown("skipped: if requires plan.mode to be full, but it is <b>delta</b>.", ".attempt-panel")
        self.check_view("run-branching")
