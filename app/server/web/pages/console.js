import { get } from "../api.js";
import { h } from "../dom.js";
import { prose } from "../format.js";
import { button, card, empty, heading, notice } from "../parts.js";
import { createResultCards, runQuery } from "../query-result.js";
import { go, query, redraw, withQuery } from "../router.js";

const EXAMPLES = {
  "Launches by minute": "SELECT minute, launches, fixed FROM launch_rate\nWHERE minute > now() - INTERVAL '3 hours'\nORDER BY minute",
  "Spikes this week": "SELECT minute, launches, baseline, fixed_share, top_jobs FROM spikes\nWHERE minute > now() - INTERVAL '7 days'\nORDER BY launches DESC",
  "Jobs that fail most": "SELECT job, count(*) AS failures FROM runs r\nWHERE state = 'failed' AND queued_at > now() - INTERVAL '7 days' AND NOT EXISTS (SELECT 1 FROM runs later\n  WHERE later.job = r.job AND later.scheduled_at = r.scheduled_at AND later.queued_at > r.queued_at\n  AND (later.launch = r.launch OR later.launch LIKE '%Z.b%'))\nGROUP BY job ORDER BY failures DESC LIMIT 20",
  "Top pool consumers": "SELECT job, round(sum(in_use), 1) AS slot_minutes, pool FROM pool_load\nWHERE minute > now() - INTERVAL '1 day'\nGROUP BY pool, job ORDER BY slot_minutes DESC LIMIT 20",
  "Retry storms": "SELECT * FROM retry_storms\nWHERE minute > now() - INTERVAL '7 days'\nORDER BY minute DESC",
  "Recurring collisions": "SELECT * FROM moire ORDER BY slots * collisions DESC",
};

const schema = (tables) =>
  card(
    "Tables and views",
    tables.map(({ name, about, columns }) =>
      h("details", h("summary", { title: about }, name), h("dl", columns.map((column) => [h("dt", { title: column.about }, column.name), h("dd", column.type)]))),
    ),
  );

export default function sqlConsole() {
  let tables = null;
  let result = "";
  let controller = null;
  let loadedText = null;
  const editor = () => document.querySelector("textarea");
  const getDraft = () => {
    const draft = JSON.parse(sessionStorage.sqlDraft ?? "null");
    return draft && (!query("q") || draft.base === query("q")) ? draft.text : query("q");
  };
  const saveDraft = (text, base) => void (sessionStorage.sqlDraft = JSON.stringify({ text, base }));
  const run = (text) => {
    if (controller && text === loadedText) return;
    loadedText = null;
    saveDraft(text, text);
    go(withQuery({ q: text }), { replace: text === query("q") });
  };
  const startQuery = async (text) => {
    controller?.abort();
    const started = (controller = new AbortController());
    const toFailure = (error) => ({ error: started.signal.aborted ? new Error("The query was cancelled.") : error });
    const finished = text && (await runQuery(text, started.signal).catch(toFailure));
    if (controller !== started) return;
    [result, controller] = [finished, null];
    if (location.pathname === "/sql") redraw();
  };
  return {
    title: "SQL",
    isLive: false,
    async load() {
      if (query("q") !== loadedText) {
        loadedText = query("q");
        if (editor()) editor().value = getDraft();
        const running = startQuery(loadedText);
        if (!loadedText) await running;
      }
      tables ??= await get("/tables");
      return { tables };
    },
    view({ tables }) {
      const onkeydown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(event.target.value));
      const examples = h(
        "select",
        { "aria-label": "Examples", onchange: (event) => run(EXAMPLES[event.target.value] ?? "") },
        h("option", { value: "" }, "Examples…"),
        Object.keys(EXAMPLES).map((name) => h("option", name)),
      );
      return [
        heading("SQL", "Read-only, over history and work in progress"),
        h(
          "div.with-side",
          h(
            "div.stack",
            card(
              null,
              h("textarea", { "aria-label": "Query", spellcheck: "false", placeholder: "SELECT * FROM spikes", onkeydown, oninput: (event) => saveDraft(event.target.value, query("q")) }, getDraft()),
              h("div.row.pager", examples, h("div.row", "Ctrl+Enter", controller ? button("Cancel", () => controller.abort()) : button("Run", () => run(editor().value), "primary"))),
            ),
            result.error && h("div", { role: "alert" }, notice("bad", prose(result.error.message))),
            result.rows && createResultCards(result, (error) => Object.assign(result, { error }) && redraw()),
            !result && card(null, empty(controller ? "Running…" : "Write a query, or choose an example.")),
          ),
          schema(tables),
        ),
      ];
    },
  };
}
