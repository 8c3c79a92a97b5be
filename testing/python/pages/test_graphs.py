"""Tests of the task graph, the job graph, blockers and the audit log."""

import json
import re
from typing import Any

from playwright.sync_api import Locator, expect

from .cluster import WORK_DIRECTORY, apply_jobs, call_api, run_stagger, trigger_job, wait_until
from .page_test_case import XSS_PAYLOAD, PageTestCase

LONG_TASK = "wide_" + "w" * 59
LONG_JOB = "graphs." + "w" * 121
ABSENT_WORKER = {"zone": "graphs-absent"}


def build_tasks(task_count: int) -> dict[str, Any]:
    """Returns `first`, which has no worker, and tasks below it that form a binary tree with additional long edges."""
    names = ["first", *(f"model_{index}" for index in range(1, task_count - 1)), LONG_TASK]
    needs = {name: sorted({names[(index - 1) // 2], names[index // 7]}) for index, name in enumerate(names) if index}
    return {"first": {"worker": ABSENT_WORKER}} | {name: {"needs": upstream} for name, upstream in needs.items()}


class GraphTestCase(PageTestCase):
    def find_node(self, name: str) -> Locator:
        return self.page.locator(f'.graph-node[data-id="{name}"]')

    def assert_node_revealed(self, name: str) -> None:
        self.page.locator(".graph-viewport").scroll_into_view_if_needed()
        expect(self.find_node(name)).to_be_in_viewport(ratio=0.95)


class TaskGraphTest(GraphTestCase):
    JOB_YAML = json.dumps(
        {
            "jobs": {
                "graphs.models": {"run": "true", "tasks": build_tasks(500)},
                "graphs.larger": {"run": "true", "tasks": build_tasks(700)},
            }
        }
    )

    def open_run(self, job: str, search: str) -> None:
        launch = trigger_job(job)
        self.addCleanup(call_api, f"/runs/{launch}/cancel", {})
        self.open_page(f"/runs/{launch}{search}")

    def read_viewport(self) -> tuple[int, int, int]:
        """Returns the scroll position and the zoomed width."""
        script = "(element) => [element.scrollLeft, element.scrollTop, element.firstChild.width.baseVal.value]"
        left, top, width = self.page.locator(".graph-viewport").evaluate(script)
        return left, top, width

    def test_navigates_500_tasks(self) -> None:
        self.open_run("graphs.models", "?task=model_400&try=1")
        nodes, viewport = self.page.locator(".graph-node"), self.page.locator(".graph-viewport")
        expect(nodes).to_have_count(500)
        self.assert_node_revealed("model_400")
        expect(self.find_node("first")).to_have_attribute("data-lineage", "")
        expect(self.find_node("model_401")).not_to_have_attribute("data-lineage", "")

        # A distant node has no shape, but a screen reader can name and focus it.
        expect(self.find_node("first").locator("rect")).to_have_count(0)
        expect(self.find_node("first")).to_have_accessible_name(re.compile("^first, "))
        for name in ["first", "model_400"]:
            self.find_node(name).focus()
            self.assert_node_revealed(name)

        # A drag that starts on a node pans, and selects nothing.
        self.find_node("model_400").hover()
        url, (left, top, width) = self.page.url, self.read_viewport()
        bounds = self.find_node("model_400").bounding_box()
        assert bounds
        self.page.mouse.down()
        self.page.mouse.move(bounds["x"] + bounds["width"] / 2 + 40, bounds["y"], steps=2)
        self.page.mouse.up()
        self.assertLess(self.read_viewport()[0], left)
        self.assertNotEqual(self.read_viewport()[1], top)
        self.assertEqual(self.page.url, url)

        self.click_button("Fit")
        self.assertTrue(viewport.evaluate("(element) => element.scrollHeight <= element.clientHeight"))
        fitted_width = self.read_viewport()[2]
        viewport.press("+")
        self.assertLess(fitted_width, self.read_viewport()[2])
        self.assertLess(self.read_viewport()[2], width)
        self.pinch_viewport()
        self.assertGreater(self.read_viewport()[2], 2 * fitted_width)

        drawing = viewport.locator("svg").element_handle()
        search = self.page.get_by_label("Find tasks by name or state")
        search.fill("wide waiting")
        self.assert_text_shown("1 match", ".graph-toolbar")
        self.assert_node_revealed(LONG_TASK)
        self.assertEqual("".join(self.find_node(LONG_TASK).locator(".name").all_text_contents()), LONG_TASK)
        position = self.read_viewport()
        search.press("Enter")
        expect(self.find_node(LONG_TASK)).to_have_attribute("aria-current", "true")
        expect(self.page).to_have_url(re.compile(rf"\?task={LONG_TASK}&try=1$"))
        self.assertTrue(drawing.evaluate("(element) => element.isConnected"), "the redraw discarded the layout")
        self.assertEqual(self.read_viewport(), position)

        self.page.mouse.move(0, 0)
        lineage_count = self.page.locator(".graph-node[data-lineage]").count()
        self.click_button("Lineage only")
        expect(nodes).to_have_count(lineage_count)
        self.assert_text_shown(f"Showing {lineage_count} of 500 tasks", ".graph-footer")
        self.find_node(LONG_TASK).press("ArrowLeft")
        expect(self.find_node("model_249")).to_be_focused()
        expect(self.page.locator('.graph-node[tabindex="0"]')).to_have_count(1)
        self.page.keyboard.press("Enter")
        expect(self.find_node("model_249")).to_have_attribute("aria-current", "true")
        expect(self.find_node("model_249")).to_be_focused()

        self.assert_text_shown("no matching worker is connected. It blocks the task first.", ".blockers")
        self.check_view("task-graph")
        self.click_link("Workers with zone=graphs-absent")
        expect(self.page).to_have_url(re.compile("/cluster$"))

    def pinch_viewport(self) -> None:
        """Doubles the distance between two fingers."""
        script = """(target) => {
          for (const [type, x] of [["touchstart", 50], ["touchmove", 100]]) {
            const createTouch = (identifier) => new Touch({ identifier, target, clientX: 600 + x * identifier });
            target.dispatchEvent(new TouchEvent(type, { touches: [0, 1].map(createTouch) }));
          }
        }"""
        self.page.locator(".graph-viewport").evaluate(script)

    def test_finds_task_beyond_drawn_part_although_blockers_fail(self) -> None:
        self.page.route(re.compile("/why"), lambda route: route.fulfill(status=500, json={"error": "a test error"}))
        self.open_run("graphs.larger", "?task=first")
        self.assert_text_shown("test error", "section:has(h2:text('Blockers'))")
        self.assert_text_shown("Showing 600 of 700 tasks: those nearest to first.", ".graph-footer")
        expect(self.find_node(LONG_TASK)).to_have_count(0)
        self.page.get_by_label("Find tasks by name or state").fill("wide")
        self.page.keyboard.press("Enter")
        self.assert_node_revealed(LONG_TASK)


def build_job(**keys: object) -> dict[str, object]:
    """The schedule, which `after` requires, does not launch during a test."""
    return {"schedule": "0 0 29 2 *", "run": "true"} | keys


class JobGraphTest(GraphTestCase):
    JOB_YAML = json.dumps(
        {
            "pools": {"graphs-db": {"slots": 1, "team": "graphs"}},
            "jobs": {
                "graphs-raw.load": build_job(),
                LONG_JOB: build_job(run="false"),
                "graphs.total": build_job(
                    tasks={"wait": {"after": ["graphs-raw.load", LONG_JOB]}, "query": {"pool": "graphs-db"}}
                ),
                "graphs.report": build_job(after="graphs.total"),
                "graphs.mail": build_job(after={"job": "graphs.report/main", "latest": True}),
                "graphs-finance.close": build_job(after="graphs.total"),
                "graphs-fan.source": build_job(),
            }
            | {f"graphs-fan.copy{index:03}": build_job(after="graphs-fan.source") for index in range(320)},
        }
    )

    def start_backfill(self, job: str, expected_state: str) -> str:
        run_stagger("backfill", job, "--from", "2020-02-29T00:00", "--to", "2020-02-29T00:00")
        wait_until(
            f"{job} is {expected_state}",
            lambda: any(run["state"] == expected_state for run in call_api(f"/runs?job={job}")),
        )
        launch: str = call_api(f"/runs?job={job}")[0]["launch"]
        return launch

    def test_follows_blockers_and_dependencies_within_team(self) -> None:
        run_stagger("pause", "--pool", "graphs-db")
        upstream_launch = self.start_backfill(LONG_JOB, "failed")
        launch = self.start_backfill("graphs.total", "queued")
        self.addCleanup(call_api, f"/runs/{launch}/cancel", {})
        token = run_stagger("token", "create", "graphs-analyst", "--role", "read", "--team", "graphs")
        for path, selector in [(f"/runs/{launch}", ".blockers"), ("/jobs/graphs.total", ".blocker-links")]:
            self.open_page(path, token)
            self.assert_text_shown("Job graphs-raw.load of team graphs-raw", selector)
            targets = self.page.locator(f"{selector} a").evaluate_all("(links) => links.map((link) => link.pathname)")
            self.assertCountEqual(targets, [f"/runs/{upstream_launch}", "/pools/graphs-db"])

        self.click_link("Dependencies", ".tabs")
        expect(self.page.locator(".graph-node")).to_have_count(5)
        expect(self.find_node(LONG_JOB)).to_have_accessible_name(f"{LONG_JOB}, failed")
        expect(self.find_node("graphs.total")).to_have_accessible_name("graphs.total, run open")
        expect(self.page.get_by_role("img", name="graphs-raw.load, another team's job")).to_be_attached()
        self.assert_text_shown("teams that you cannot read are omitted: graphs-finance.")
        self.check_view("job-dependencies")

        self.click_button("1")
        expect(self.page.locator(".graph-node")).to_have_count(4)
        self.assert_text_shown("3 dependencies", ".pager")
        self.click_link("graphs.report, no runs yet, +1")
        expect(self.page).to_have_url(re.compile(r"/jobs/graphs.report/dependencies\?depth=1$"))
        self.assert_node_revealed("graphs.mail")

        self.page.set_viewport_size({"width": 375, "height": 667})
        self.open_page("/dependencies?search=graphs.report")
        self.assert_node_revealed("graphs.total")

    def test_bounds_graph_and_lists_every_edge(self) -> None:
        self.open_page("/dependencies?team=graphs-fan")
        self.assert_text_shown("The graph shows 300 of 321 jobs and 299 of 320 edges")
        self.click_link("Last page")
        self.assert_text_shown("301 to 320 of 320 dependencies", ".pager")
        self.assert_text_shown("graphs-fan.copy319", "tbody")
        self.page.get_by_label("Search jobs").fill("copy31")
        expect(self.page.locator(".graph-node")).to_have_count(11)
        self.check_view("dependencies")
        self.page.get_by_label("Search jobs").fill("absent")
        self.assert_text_shown("No dependency matches.")

        token = run_stagger("token", "create", "graphs-raw-analyst", "--role", "read", "--team", "graphs-raw")
        self.open_page("/dependencies", token)
        self.assert_text_shown("No job that you can read waits for another job.")
        self.assert_text_shown("teams that you cannot read are omitted: graphs.")


class AuditTest(PageTestCase):
    def test_filters_changes_and_links_to_targets(self) -> None:
        job, pool = "graphs-audit." + "w" * 115, "graphs-audit-db"
        jobs = {f"graphs-audit.job{index}": {"run": "true"} for index in range(60)}
        apply_jobs("audit", json.dumps({"pools": {pool: {"slots": 1, "team": "graphs-audit"}}, "jobs": jobs}))
        path = WORK_DIRECTORY / "audit-note.yaml"
        path.write_text(json.dumps({"jobs": {job: {"run": "true"}}}))
        run_stagger("apply", str(path), "--note", XSS_PAYLOAD)
        token = run_stagger("token", "create", "graphs-operator", "--role", "operate", "--team", "graphs-audit")
        launch = run_stagger("trigger", job, token=token)
        run_stagger("pause", "--pool", pool, token=token)

        self.open_page("/audit", token)
        self.assert_text_shown("1 to 50 of 64 changes", ".pager")
        self.assert_text_shown(XSS_PAYLOAD, "tbody")
        for row_index, target in enumerate([f"/pools/{pool}", f"/runs/{launch}", f"/jobs/{job}"]):
            expect(self.page.locator("tbody tr").nth(row_index).locator("td.name a")).to_have_attribute("href", target)
        self.page.get_by_label("Search the audit log").fill("WWW")
        self.assert_text_shown("2 changes", ".pager")
        self.check_view("audit")
        self.page.set_viewport_size({"width": 375, "height": 667})
        actor = self.page.get_by_role("link", name="graphs-operator")
        self.assertEqual(actor.evaluate("(link) => link.getClientRects().length"), 1, "the actor's name wraps")

        self.click_link("graphs-operator")
        self.assert_text_shown("1 change", ".pager")
        date = call_api("/audit?actor=graphs-operator&action=trigger")[0]["at"][:10]
        self.page.get_by_label("To", exact=True).fill("2020-01-01")
        self.assert_text_shown("No change matches.")
        self.page.get_by_label("From", exact=True).fill(date)
        self.assert_text_shown("“From” is after “To”.")
        self.page.get_by_label("To", exact=True).fill(date)
        self.assert_text_shown("1 change", ".pager")
