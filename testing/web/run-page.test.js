// Tests the modules that limit the requests of a run's page, which need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createDebouncer } from "../../app/server/web/debounce.js";
import { FinishedRunCache } from "../../app/server/web/run/finished-run-cache.js";

test("makes only the first and the last call of a burst", ({ mock }) => {
  mock.timers.enable({ apis: ["setTimeout"] });
  const { scheduleCall, flushCall } = createDebouncer(200);
  const searches = [];
  const typeText = (...texts) => {
    for (const text of texts) {
      scheduleCall(() => searches.push(text));
      mock.timers.tick(199);
    }
  };
  typeText("a", "ab", "abc", "abcd");
  assert.deepEqual(searches, ["a"]);
  mock.timers.tick(1);
  assert.deepEqual(searches, ["a", "abcd"]);

  typeText("x", "xy");
  flushCall();
  assert.deepEqual(searches, ["a", "abcd", "x", "xy"]);
  mock.timers.tick(1000);
  assert.equal(searches.length, 4);
});

test("reuses only a response that was requested after the latest try finished", async () => {
  const cache = new FinishedRunCache();
  let requestCount = 0;
  /** Returns the number of the request whose response the page gets. */
  const loadPage = async (tryNumber, finished_at, parameters = "") => {
    const fetchData = async () => ({
      tries: [{ try: tryNumber, finished_at }],
      requestNumber: await cache.fetchValue("timeline", parameters, async () => ++requestCount),
    });
    return (await cache.loadData(fetchData)).requestNumber;
  };
  const steps = [
    ["an open run", [1, null], 1],
    ["the same open run", [1, null], 2],
    ["a request that may precede the end of the run", [1, "finished"], 3],
    ["the first request after the end of the run", [1, "finished"], 4],
    ["the same request", [1, "finished"], 4],
    ["other parameters", [1, "finished", "search"], 5],
    ["a rerun that finished between two polls", [2, "finished", "search"], 6],
    ["the same rerun", [2, "finished", "search"], 6],
    ["an open rerun", [3, null, "search"], 7],
    ["the same open rerun", [3, null, "search"], 8],
  ];
  for (const [description, state, expected] of steps) assert.equal(await loadPage(...state), expected, description);
});
