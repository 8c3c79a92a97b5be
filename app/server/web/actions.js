// What a person can do, each behind a dialog unless it is undone as easily as it is done.

import { may, path, post } from "./api.js";
import { renderPauseFields } from "./dialogs/pause.js";
import { attachPreview } from "./dialogs/preview.js";
import { ignoreRepeatedClicks } from "./dialogs/repeated-clicks.js";
import { previewJobResume } from "./dialogs/resume.js";
import { h, patch } from "./dom.js";
import { formatError } from "./errors.js";
import { prose } from "./format.js";
import { getDialogKey, sendWithDialogKey } from "./idempotency.js";
import { button } from "./parts.js";
import { previewPoolRelease } from "./pool/release-preview.js";
import { refresh } from "./router.js";

let toastTimer;
export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), 5000);
}

/**
 * `act` gets the form's values and the dialog's idempotency key, and returns what to say. What it throws is shown in the dialog,
 * with `remedies` by error code. `preview` gets the form's values after each edit, and resolves to a description of the effect.
 */
export function ask(title, verb, content, act, options = {}) {
  ignoreRepeatedClicks();
  if ([...document.querySelectorAll("dialog[open]")].some((dialog) => dialog.ariaLabel === title)) return;
  const describeError = (error) => formatError(error, { remedies: options.remedies, form: dialog.firstChild });
  const idempotencyKey = getDialogKey(title);
  const problem = h("p.notice.bad", { role: "alert" });
  const submit = h("button.primary", verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    ignoreRepeatedClicks();
    if (submit.disabled) return;
    submit.disabled = true;
    try {
      toast(await sendWithDialogKey(title, idempotencyKey, (key) => act(Object.fromEntries(new FormData(event.target)), key)));
      dialog.close();
      refresh();
    } catch (error) {
      if (!dialog.open) return toast(describeError(error));
      patch(problem, h("span", prose(describeError(error))));
      submit.disabled = false;
    }
  };
  const buttons = h("div.row", button("Close", () => (ignoreRepeatedClicks(), dialog.close())), submit);
  const dialog = h("dialog", { "aria-label": title }, h("form", { onsubmit }, h("h2", title), content, problem, buttons));
  dialog.onclose = () => dialog.remove();
  if (options.preview) attachPreview(dialog.firstChild, options.preview, (error) => prose(describeError(error)));
  document.body.append(dialog);
  dialog.showModal();
}

const operate = (team, label, onclick, kind) => may("operate", team) && button(label, onclick, kind);

function toggle(team, isPaused, route, body, name, preview) {
  // A dialog's key could be that of an earlier pause or resume, whose outcome the server would only repeat.
  const submitPause = ({ note }) => post(`${route}/pause`, { ...body, note }).then(() => `Paused ${name}`);
  const pause = () => ask(`Pause ${name}`, "Pause", renderPauseFields(route ? "pool" : "job"), submitPause);
  const resume = () => post(`${route}/resume`, body).then(() => `Resumed ${name}`);
  return operate(team, isPaused ? "Resume" : "Pause", isPaused ? () => ask(`Resume ${name}`, "Resume", null, resume, { preview }) : pause);
}

export const pauseJob = ({ job, team, paused }) => toggle(team, paused, "", { jobs: [job] }, job, () => previewJobResume(job));
export const pausePool = ({ pool, team, state }) => toggle(team, state === "paused", path`/pools/${pool}`, {}, pool, () => previewPoolRelease(pool));
