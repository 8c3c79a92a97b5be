// @ts-check
// The Resolve dialog, which takes a separate verdict for each task or item with an unknown outcome.

import { ask, toast } from "./actions.js";
import { get, may, path } from "./api.js";
import { h, patch } from "./dom.js";
import { count, number } from "./format.js";
import { button } from "./parts.js";
import { formatAttemptName } from "./run/selection.js";
import { recordVerdicts } from "./run/verdicts.js";

/**
 * @import { Outcome, Target } from "./run/verdicts.js"
 * @typedef {{ is_whole_run: boolean, outcomes: Outcome[] }} UnresolvedOutcomes
 */

/** A run can have thousands of unknown items, and the dialog draws only this many. */
const PAGE_SIZE = 20;
/** Further names are counted, so that the summary and the buttons stay on screen. */
const MAX_LISTED_NAMES = 3;

const VERDICTS = [
  { value: "succeeded", label: "The work was done", effect: "Will be recorded as succeeded" },
  { value: "failed", label: "It failed: do not run it again", effect: "Will be recorded as failed" },
  { value: "rerun", label: "It was not done: run it again", effect: "Will run again" },
  { value: "", label: "Leave it unknown", effect: "Will stay unknown" },
];

/**
 * @param {UnresolvedOutcomes} unresolved
 * @returns {Target[]}
 */
function listTargets({ is_whole_run, outcomes }) {
  if (is_whole_run) {
    const label = "The whole run, which was open in the restored backup";
    return [{ label, scope: {}, affectedNames: outcomes.map(formatAttemptName), verdict: "" }];
  }
  return outcomes.map((scope) => ({
    label: formatAttemptName(scope),
    scope,
    affectedNames: [formatAttemptName(scope)],
    verdict: "",
  }));
}

/**
 * @param {string} label
 * @param {string | null} verdict `null` if the field stands for several targets whose verdicts differ.
 * @param {Record<string, unknown>} attributes
 * @returns {Element}
 */
function createVerdictField(label, verdict, attributes) {
  const options = VERDICTS.map(({ value, label }) => h("option", { value, selected: value === verdict }, label));
  const mixedOption = h("option", { value: "mixed", hidden: true, selected: verdict === null }, "Different verdicts");
  return h("label", label, h("select", { "aria-label": label, ...attributes }, options, mixedOption));
}

/**
 * @param {Target[]} targets
 * @returns {Element[]} For each chosen verdict, a paragraph that names what it affects.
 */
function describeEffects(targets) {
  return VERDICTS.flatMap(({ value, effect }) => {
    const affected = targets.filter(({ verdict, isRecorded }) => verdict === value && !isRecorded);
    const names = affected.flatMap((target) => target.affectedNames);
    const remainder = names.length > MAX_LISTED_NAMES && `, and ${number(names.length - MAX_LISTED_NAMES)} more`;
    const paragraph = h("p", h("strong", `${effect}: `), names.slice(0, MAX_LISTED_NAMES).join(", "), remainder);
    return affected.length > 0 ? [paragraph] : [];
  });
}

/**
 * @param {Target} target
 * @returns {string} The target's label in lower case, with the whole item.
 */
const formatSearchableText = ({ label, scope: { task, item } }) => (item ? `${task} [${item}]` : label).toLowerCase();

/**
 * @param {string} launch
 * @returns {Promise<void>}
 */
async function openResolveDialog(launch) {
  // The list is not refreshed, so that verdicts apply only to outcomes that the user could see.
  const targets = listTargets(await get(path`/runs/${launch}/unresolved`, {}));
  if (targets.length === 0) throw new Error("No outcome of this run is waiting for a verdict");
  const [fields, progress] = [h("div.stack.outcomes"), h("p.faint")];
  let [searchText, offset, isSubmitting] = ["", 0, false];

  /** @type {(label: string, fieldTargets: Target[]) => Element} */
  const renderField = (label, fieldTargets) => {
    const editableTargets = fieldTargets.filter((target) => !target.isRecorded);
    const verdicts = new Set(
      (editableTargets.length > 0 ? editableTargets : fieldTargets).map(({ verdict }) => verdict),
    );
    /** @type {(event: Event & { target: HTMLSelectElement }) => void} */
    const onchange = ({ target: select }) => {
      for (const target of editableTargets) target.verdict = select.value;
      drawFields();
    };
    const disabled = isSubmitting || editableTargets.length === 0;
    return createVerdictField(label, verdicts.size > 1 ? null : ([...verdicts][0] ?? ""), { disabled, onchange });
  };

  /** @type {(matchCount: number) => Element} */
  const renderPager = (matchCount) => {
    /** @type {(label: string, newOffset: number) => Element} */
    const renderPageButton = (label, newOffset) => {
      const onclick = () => {
        offset = newOffset;
        drawFields();
      };
      return h("button", { type: "button", disabled: newOffset < 0 || newOffset >= matchCount, onclick }, label);
    };
    const range = matchCount > 0 && `${number(offset + 1)} to ${number(Math.min(offset + PAGE_SIZE, matchCount))} of `;
    const buttons = [renderPageButton("Previous", offset - PAGE_SIZE), renderPageButton("Next", offset + PAGE_SIZE)];
    return h("div.row.verdict-pager", h("span.faint", range, count(matchCount, "outcome")), h("div.row", buttons));
  };

  const drawFields = () => {
    const matches = targets.filter((target) => formatSearchableText(target).includes(searchText));
    const pageFields = matches.slice(offset, offset + PAGE_SIZE).map((target) => renderField(target.label, [target]));
    patch(
      fields,
      targets.length > 1 && renderField(searchText ? "Set all that match" : "Set all", matches),
      h("div.stack.verdict-fields", pageFields),
      targets.length > PAGE_SIZE && renderPager(matches.length),
      h("div", { role: "status" }, describeEffects(targets)),
    );
  };

  const searchField = h("input", {
    type: "search",
    placeholder: "Search the outcomes",
    "aria-label": "Search the outcomes",
    oninput: () => {
      [searchText, offset] = [searchField.value.toLowerCase(), 0];
      drawFields();
    },
    // Enter would submit the form.
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter") event.preventDefault();
    },
  });

  /** @type {(values: unknown, idempotencyKey: string) => Promise<string>} */
  const submitVerdicts = async (_, idempotencyKey) => {
    const chosenTargets = targets.filter(({ verdict, isRecorded }) => verdict && !isRecorded);
    if (chosenTargets.length === 0) throw new Error("choose at least one verdict");
    const formatProgress = () =>
      `Recorded ${number(chosenTargets.filter(({ isRecorded }) => isRecorded).length)} of ${number(chosenTargets.length)}`;
    const isCancelled = () => !fields.isConnected;
    const onProgress = () => progress.replaceChildren(`${formatProgress()}. Closing this dialog stops the rest.`);
    isSubmitting = true;
    drawFields();
    const failures = await recordVerdicts(launch, chosenTargets, idempotencyKey, { isCancelled, onProgress }).finally(
      () => {
        isSubmitting = false;
        progress.replaceChildren();
        drawFields();
      },
    );
    if (chosenTargets.every(({ isRecorded }) => isRecorded))
      return `Resolved ${count(chosenTargets.length, "outcome")}`;
    if (isCancelled()) return `${formatProgress()} verdicts before the dialog was closed`;
    throw new Error(`${formatProgress()}. ${failures.join(". ")}`);
  };

  drawFields();
  const content = [
    h("p.faint", "Stagger cannot tell whether this work happened. Check each outcome before you record it."),
    targets.length > PAGE_SIZE && searchField,
    fields,
    progress,
  ];
  ask(`Resolve ${launch}`, "Record it", h("div.stack", content), submitVerdicts);
}

/**
 * @param {{ launch: string, team: string }} run
 * @returns {Element | false}
 */
export function createResolveButton({ launch, team }) {
  const onclick = () => openResolveDialog(launch).catch((/** @type {Error} */ error) => toast(error.message));
  return may("operate", team) && button("Resolve", onclick, "primary");
}
