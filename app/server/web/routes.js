// @ts-check
// The pages, by path. The server parses the lines of this object for its own routes, and for the modules to preload.

export const ROUTES = {
  "/": () => import("./pages/overview.js"),
  "/jobs": () => import("./pages/jobs.js"),
  "/jobs/{name}": () => import("./pages/job.js"),
  "/jobs/{name}/grid": () => import("./pages/grid.js"),
  "/jobs/{name}/dependencies": () => import("./pages/dependencies.js"),
  "/jobs/{name}/impact": () => import("./pages/impact.js"),
  "/runs": () => import("./pages/runs.js"),
  "/runs/{name}": () => import("./pages/run.js"),
  "/runs/{name}/impact": () => import("./pages/impact.js"),
  "/failures": () => import("./pages/failures.js"),
  "/backfills": () => import("./pages/backfills.js"),
  "/backfills/{name}": () => import("./pages/backfill.js"),
  "/dependencies": () => import("./pages/dependencies.js"),
  "/pools": () => import("./pages/pools.js"),
  "/pools/{name}": () => import("./pages/pool.js"),
  "/mutes": () => import("./pages/mutes.js"),
  "/cluster": () => import("./pages/cluster.js"),
  "/forecast": () => import("./pages/forecast.js"),
  "/audit": () => import("./pages/audit.js"),
  "/sql": () => import("./pages/console.js"),
};
