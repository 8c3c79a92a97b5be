import { grants, session } from "./api.js";
import { h, patch } from "./dom.js";
import { choices } from "./parts.js";
import { go, refresh, start } from "./router.js";
import { ROUTES } from "./routes.js";

const SECTIONS = [
  ["", "Overview", "M3 12h4l3-7 4 14 3-7h4"],
  ["jobs", "Jobs", "M12 3a9 9 0 1 0 .01 0M12 7v5l3 2"],
  ["runs", "Runs", "M7 4l13 8-13 8z"],
  ["failures", "Failures", "M12 4l9 16H3zM12 10v4M12 17h.01"],
  ["backfills", "Backfills", "M4 12a8 8 0 1 0 3-6.2M4 4v4h4M12 8v4l3 2"],
  ["dependencies", "Dependencies", "M3 9h6v6H3zM15 3h6v6h-6zM15 15h6v6h-6zM9 12h3M15 6h-3v12h3"],
  ["pools", "Pools", "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0"],
  ["mutes", "Mutes", "M5 17h14l-2-3v-4a5 5 0 0 0-10 0v4zM10 20h4M4 4l16 16"],
  ["cluster", "Cluster", "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01"],
  ["forecast", "Forecast", "M4 5h16v15H4zM4 10h16M9 3v4M15 3v4"],
  ["audit", "Audit log", "M6 3h12v18H6zM9 8h6M9 12h6M9 16h4"],
  ["sql", "SQL", "M5 7l5 5-5 5M13 17h6"],
];

let isMenuOpen = false;

function setMenuOpen(isOpen) {
  isMenuOpen = isOpen;
  drawSide();
}

function setting(name, label, options) {
  const choose = (value) => {
    localStorage[name] = value;
    drawSide();
    refresh();
  };
  return choices(label, options, localStorage[name] ?? Object.keys(options)[0], choose);
}

function drawSide() {
  document.documentElement.dataset.theme = localStorage.theme ?? "auto";
  const section = ([name, title, icon]) =>
    h(
      "a",
      { href: `/${name}`, "aria-current": location.pathname.split("/")[1] === name && "page" },
      h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: icon })),
      title,
    );
  const who = [session.name, ...(session.other_grants ? grants : [session.role, session.team])].filter(Boolean).join(" · ");
  patch(
    document.getElementById("side"),
    h("a.brand", { href: "/", "aria-label": "Stagger" }, h("img", { src: import.meta.resolve("./icon.svg"), alt: "", width: 22 }), h("span", "Stagger")),
    h("button.menu-button", { type: "button", "aria-expanded": `${isMenuOpen}`, onclick: () => setMenuOpen(!isMenuOpen) }, "Menu"),
    h("nav", SECTIONS.map(section)),
    h(
      "div.settings",
      setting("zone", "Times", { utc: "UTC", local: "Local" }),
      setting("theme", "Colours", { auto: "Auto", light: "Light", dark: "Dark" }),
      h("form", { method: "post", action: "/sign-out" }, h("span", who), h("button", "Sign out")),
    ),
  );
}

addEventListener("keydown", async (event) => {
  const dialog = document.querySelector("dialog[open]");
  const findSearch = () => (dialog ?? document).querySelector("input[type=search]");
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    if (!findSearch() && !dialog) await go("/jobs");
    findSearch()?.focus();
  }
});

start(ROUTES, () => setMenuOpen(false));
