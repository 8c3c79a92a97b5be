"""Measures the time until each view is drawn in Chromium. `stagger-benchmarks pages` starts the cluster."""

import statistics

from .cluster import SERVER_URL, apply_jobs
from .page_test_case import create_root_link, get_browser
from .views import list_views

VISIT_COUNT = 9

# Records when every section of the page has its data, and the frame that shows it has been rendered.
OBSERVER_SCRIPT = """
window.waitUntilDrawn = () => new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (document.querySelector("main")?.ariaBusy !== "false" || document.querySelector("[data-pending]")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
});
window.firstDrawTime = waitUntilDrawn();
"""

NAVIGATION_SCRIPT = """async (path) => {
  const link = document.body.appendChild(document.createElement("a"));
  const measureClick = async (href) => {
    const [startTime, drawTime] = [performance.now(), waitUntilDrawn()];
    link.setAttribute("href", href);
    link.click();
    return await drawTime - startTime;
  };
  await measureClick(path === "/cluster" ? "/pools" : "/cluster");
  const milliseconds = await measureClick(path);
  if (document.querySelector(".problem")) throw new Error(document.body.innerText);
  return milliseconds;
}"""


def main() -> None:
    print(f"| view | first visit, ms | median of {VISIT_COUNT} clicks, ms | slowest click, ms |\n|---|---|---|---|")
    for index, (name, (path, _)) in enumerate(list_views().items()):
        # A changed job invalidates the server's cached forecasts, and a new context has an empty browser cache.
        apply_jobs("first-visit", f"jobs: {{ scale.changed: {{ schedule: '{index} 0 1 1 *' }} }}")
        with get_browser().new_context(base_url=SERVER_URL) as context:
            context.request.get(create_root_link(), max_redirects=0)
            context.add_init_script(OBSERVER_SCRIPT)
            page = context.new_page()
            page.goto(path)
            first_visit_ms = page.evaluate("firstDrawTime")
            click_ms = [page.evaluate(NAVIGATION_SCRIPT, path) for _ in range(VISIT_COUNT)]
        print(
            f"| {name} | {first_visit_ms:.0f} | {statistics.median(click_ms):.0f} | {max(click_ms):.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
