"""The base class of the web UI's tests."""

import atexit
import functools
import os
import unittest
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

from .cluster import SERVER_URL, TIMEOUT_SECONDS, apply_jobs, run_stagger

XSS_PAYLOAD = "<img src=x onerror=alert(1)>"
AXE_PATH = Path(__file__).parents[3] / "node_modules/axe-core/axe.min.js"
VIEWPORTS = {"portrait": (375, 667), "landscape": (667, 375), "desktop": (1280, 800)}
DISABLED_FEATURES = [
    # Loading the address bar's popups takes 1.5 s of CPU time in each browser context.
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    # This list replaces Playwright's, which disables these so that Chromium contacts no other host and is deterministic.
    "AimEnabled",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
]

LIST_VIOLATIONS_SCRIPT = """async (options) => (await axe.run({ ...options, resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""

# The content of an element with `data-pannable`, such as a graph, is meant to be wider than the screen.
LIST_CLIPPED_ELEMENTS_SCRIPT = """() => [...document.querySelectorAll("main, dialog, .badge, button")]
  .filter((element) => !element.closest("[data-pannable]") && element.getBoundingClientRect().right
    > Math.min(innerWidth, element.parentElement.closest(".card")?.getBoundingClientRect().right ?? innerWidth) + 1)
  .map((element) => element.outerHTML.slice(0, 120))
  .concat(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls horizontally"] : [])"""

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@functools.cache
def get_browser() -> Browser:
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    flags = ["--disable-background-networking", "--disable-quic", "--disable-gpu"]
    flags.append("--disable-features=" + ",".join(DISABLED_FEATURES))
    return playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=flags)


@functools.cache
def create_root_link() -> str:
    return run_stagger("link")


class PageTestCase(unittest.TestCase):
    """Fails a test whose page throws an error, violates its content security policy or requests another origin."""

    # Applied once for the class. All classes share one cluster, so each uses its own teams and pools.
    JOB_YAML = ""

    @classmethod
    def setUpClass(cls) -> None:
        if cls.JOB_YAML:
            apply_jobs(cls.__name__, cls.JOB_YAML)

    def setUp(self) -> None:
        context = get_browser().new_context(base_url=SERVER_URL, timezone_id="Asia/Tokyo", ignore_https_errors=True)
        self.context = self.enterContext(context)
        self.context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        self.page_errors: list[object] = []
        self.addCleanup(lambda: self.assertEqual(self.page_errors, []))
        self.page = self.create_page()

    def is_allowed_url(self, url: str) -> bool:
        return url.startswith((SERVER_URL, "blob:", "data:"))

    def create_page(self) -> Page:
        def record_error(error: object, is_error: bool = True) -> None:
            if is_error:
                self.page_errors.append(error)

        page = self.context.new_page()
        page.on("pageerror", lambda error: record_error(error))
        page.on("dialog", lambda dialog: record_error(dialog))
        page.on("console", lambda message: record_error(message.text, "Content Security" in message.text))
        page.on("request", lambda request: record_error(request.url, not self.is_allowed_url(request.url)))
        return page

    def open_page(self, path: str, token: str | None = None) -> None:
        """Signs in with `token`, or as root, and waits until the page has rendered its data."""
        link = run_stagger("link", token=token) if token else create_root_link()
        # An open page would reload itself when the user changes, and interrupt the navigation.
        self.page.goto("about:blank")
        self.context.request.get(link, max_redirects=0)
        self.page.goto(path)
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def click_button(self, name: str, selector: str = "main") -> None:
        self.page.locator(selector).get_by_role("button", name=name, exact=True).first.click()

    def click_link(self, name: str, selector: str = "main") -> None:
        self.page.locator(selector).get_by_role("link", name=name, exact=True).first.click()

    def assert_text_shown(self, text: str, selector: str = "main") -> None:
        expect(self.page.locator(selector).first).to_contain_text(text)

    def check_view(self, name: str) -> None:
        """Checks accessibility in both colour schemes, and the layout in each viewport.

        If `SCREENSHOT_DIRECTORY` is set, saves a screenshot of each there.
        """
        self.page.evaluate(AXE_PATH.read_text())
        for viewport, (width, height) in VIEWPORTS.items():
            self.page.set_viewport_size({"width": width, "height": height})
            self.save_screenshot(f"{name}-{viewport}")
            self.assertEqual(self.page.evaluate(LIST_CLIPPED_ELEMENTS_SCRIPT)[:5], [], f"{name}, {viewport}")
        self.assertEqual(self.page.evaluate(LIST_VIOLATIONS_SCRIPT, {}), [], name)
        self.page.emulate_media(color_scheme="dark")
        self.save_screenshot(f"{name}-dark")
        self.assertEqual(self.page.evaluate(LIST_VIOLATIONS_SCRIPT, {"runOnly": ["color-contrast"]}), [], name)
        self.page.emulate_media(color_scheme="light")

    def save_screenshot(self, name: str) -> None:
        if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
            self.page.screenshot(path=f"{directory}/{name}.png", full_page=True)
