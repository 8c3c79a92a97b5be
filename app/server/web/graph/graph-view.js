// @ts-check
// The interactive graph of a page: its toolbar, search, selection and keyboard navigation.

import { ignoreRepeatedClicks } from "../dialogs/repeated-clicks.js";
import { h, patch } from "../dom.js";
import { count, number } from "../format.js";
import { button } from "../parts.js";
import { go } from "../router.js";
import { findLineage, findReachable, indexGraph } from "./digraph.js";
import { GraphDrawing } from "./drawing.js";
import { collapseGroups } from "./groups.js";
import { Viewport, ZOOM_STEP } from "./viewport.js";

/** @import { GraphNode } from "./drawing.js" */

/**
 * @typedef {object} GraphModel
 * @property {GraphNode[]} nodes It is not empty.
 * @property {string} [selectedId]
 * @property {boolean} [isSelectionExplicit] Whether the user chose `selectedId`, so that its group expands.
 * @property {string} noun What a node is, such as "task".
 * @property {number} minNodeWidth Fits the longest `state` and `note`.
 * @property {boolean} [isSearchable]
 * @property {boolean} [canFilterLineage]
 */

/** A node has 3 elements and 3 labels, and a page with more than about 3,000 elements draws slowly. */
const MAX_DRAWN_NODES = 600;
/** A smaller graph needs no search or filter. */
const MIN_SEARCHABLE_NODES = 10;
/** @type {Record<string, number[]>} */
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * @param {GraphNode[]} nodes
 * @param {string} centreId
 * @returns {GraphNode[]} The `MAX_DRAWN_NODES` nodes that are nearest to `centreId`.
 */
function selectNearestNodes(nodes, centreId) {
  if (nodes.length <= MAX_DRAWN_NODES) return nodes;
  const { upstream, downstream } = indexGraph(nodes);
  const connectedIds = findReachable([centreId], (id) => upstream.get(id)?.concat(downstream.get(id) ?? []));
  const nearestIds = new Set(connectedIds.union(upstream).values().take(MAX_DRAWN_NODES));
  return nodes.filter(({ id }) => nearestIds.has(id));
}

/**
 * @param {EventTarget | null} target
 * @returns {string | undefined}
 */
function findNodeId(target) {
  return (target instanceof Element && target.closest(".graph-node")?.getAttribute("data-id")) || undefined;
}

class GraphView {
  path = location.pathname;
  #model;
  #viewport;
  #toolbar = h("div.row.graph-toolbar");
  #footer = h("p.graph-footer");
  /** @type {GraphDrawing | undefined} */
  #drawing;
  /** Identifies the nodes and edges of `#drawing`. */
  #structureKey = "";
  #isLineageOnly = false;
  /** @type {Set<string>} */
  #expandedGroups = new Set();
  /** For each node of the model, its own ID or that of its collapsed group. @type {Map<string, string>} */
  #drawnIds = new Map();
  /** A member of the group that was last expanded, until the selection changes. @type {string | undefined} */
  #expandedMemberId;
  #search = "";
  /** @type {GraphNode[]} */
  #matches = [];
  /** The only node in the tab order. Arrow keys reach the others. @type {string | undefined} */
  #tabStopId;
  /** The node under the pointer, or with the keyboard focus. @type {string | undefined} */
  #previewedId;

  /** @param {GraphModel} model */
  constructor(model) {
    this.#model = model;
    this.#viewport = new Viewport(`Graph of ${model.noun}s`, () => this.#drawNearbyNodes());
    const { element } = this.#viewport;
    element.addEventListener("keydown", (event) => this.#moveFocus(event));
    element.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && this.#expandGroup(event));
    element.addEventListener("click", (event) => this.#expandGroup(event));
    element.addEventListener("pointerover", ({ target }) => this.#previewLineage(findNodeId(target)));
    element.addEventListener("focusin", ({ target }) => this.#handleFocus(findNodeId(target)));
    for (const type of ["pointerleave", "focusout"]) element.addEventListener(type, () => this.#previewLineage());
  }

  /**
   * @param {Element} host
   * @param {GraphModel} model
   */
  showModel(host, model) {
    if (this.#toolbar.parentElement !== host) {
      host.replaceChildren(this.#toolbar, this.#viewport.element, this.#footer);
      this.#viewport.restoreScrollPosition();
    }
    const hasNewSelection = model.selectedId !== this.#model.selectedId;
    const hasNewExplicitSelection = model.isSelectionExplicit && !this.#model.isSelectionExplicit;
    this.#model = model;
    if (hasNewSelection || hasNewExplicitSelection || !this.#drawing) this.#expandRelevantGroup();
    if (hasNewSelection) [this.#tabStopId, this.#expandedMemberId] = [model.selectedId, undefined];
    this.#redrawGraph();
    if (hasNewSelection) this.#revealNode(model.selectedId);
  }

  /** Expands the group of the user's selection, or else that of a failed node. */
  #expandRelevantGroup() {
    const { nodes, selectedId, isSelectionExplicit } = this.#model;
    const node =
      nodes.find(({ id, tone }) => id === selectedId && (isSelectionExplicit || tone === "bad")) ??
      nodes.find(({ tone }) => tone === "bad");
    if (node?.group) this.#expandedGroups.add(node.group);
  }

  /** @param {Event} event Has no effect unless its target is a collapsed group. */
  #expandGroup(event) {
    const { group, members } = this.#drawing?.nodesById.get(findNodeId(event.target) ?? "")?.node ?? {};
    if (!group || !members) return;
    event.preventDefault();
    ignoreRepeatedClicks();
    this.#expandedGroups.add(group);
    this.#expandedMemberId = (members.find(({ tone }) => tone === "bad") ?? members[0]).id;
    this.#redrawGraph();
  }

  #toggleAllGroups() {
    const groups = this.#model.nodes.flatMap(({ group }) => group ?? []);
    this.#expandedGroups = new Set(this.#expandedGroups.size > 0 ? [] : groups);
    this.#expandedMemberId = undefined;
    this.#redrawGraph();
  }

  /** @param {string} [id] */
  #getDrawnId(id) {
    return id && (this.#drawnIds.get(id) ?? id);
  }

  #redrawGraph() {
    const { nodes: allNodes, noun } = this.#model;
    const { nodes, drawnIds } = collapseGroups(allNodes, this.#expandedGroups, noun);
    this.#drawnIds = drawnIds;
    const selectedId = this.#getDrawnId(this.#model.selectedId);
    const centreNode =
      nodes.find(({ id }) => id === this.#expandedMemberId && !this.#isLineageOnly) ??
      nodes.find(({ id }) => id === selectedId) ??
      nodes.find(({ tone }) => tone === "bad") ??
      nodes.find(({ upstreamIds }) => upstreamIds.length === 0) ??
      nodes[0];
    const lineageIds = this.#isLineageOnly && findLineage(indexGraph(nodes), centreNode.id);
    const filteredNodes = lineageIds ? nodes.filter(({ id }) => lineageIds.has(id)) : nodes;
    const drawnNodes = selectNearestNodes(filteredNodes, centreNode.id);

    const structureKey = drawnNodes.map(({ id, upstreamIds }) => `${id}:${upstreamIds}`).join(" ");
    const isNewDrawing = structureKey !== this.#structureKey;
    const drawing = (!isNewDrawing && this.#drawing) || new GraphDrawing(drawnNodes, this.#model);
    [this.#drawing, this.#structureKey] = [drawing, structureKey];
    if (isNewDrawing) [this.#tabStopId, this.#previewedId] = [centreNode.id, undefined];

    const terms = this.#search.toLowerCase().match(/\S+/g);
    this.#matches = allNodes.filter(({ id, state, group = "" }) =>
      terms?.every((term) => `${id} ${state} ${group}`.toLowerCase().includes(term)),
    );
    const matchingIds = new Set(this.#matches.map(({ id }) => drawnIds.get(id) ?? id));
    const tabStopId = this.#getDrawnId(this.#tabStopId) ?? centreNode.id;
    drawing.updateNodes(drawnNodes, { selectedId, tabStopId, matchingIds });
    drawing.highlightLineage(this.#previewedId ?? selectedId);
    patch(this.#toolbar, this.#renderToolbar());
    const subset = lineageIds && drawnNodes === filteredNodes ? "upstream and downstream of" : "nearest to";
    const drawnCount = drawnNodes.reduce((sum, { members }) => sum + (members?.length ?? 1), 0);
    this.#footer.textContent =
      drawnNodes.length < nodes.length
        ? `Showing ${number(drawnCount)} of ${count(allNodes.length, noun)}: those ${subset} ${centreNode.id}. The search finds any ${noun}.`
        : "";

    if (isNewDrawing) {
      const hadFocus = findNodeId(document.activeElement);
      this.#viewport.setContent(drawing.element, drawing.layout);
      this.#revealNode(centreNode.id);
      if (hadFocus) drawing.nodesById.get(centreNode.id)?.element.focus({ preventScroll: true });
    }
    this.#drawNearbyNodes();
  }

  #drawNearbyNodes() {
    this.#drawing?.drawNodes(this.#viewport.getNearbyArea());
  }

  #renderToolbar() {
    const { nodes, selectedId, isSearchable, canFilterLineage } = this.#model;
    const isLarge = nodes.length >= MIN_SEARCHABLE_NODES;
    const toggleLineage = () => {
      this.#isLineageOnly = !this.#isLineageOnly;
      this.#redrawGraph();
    };
    const lineageAttributes = {
      type: "button",
      title: "Show only what is upstream or downstream of the selection",
      "aria-pressed": `${this.#isLineageOnly}`,
      disabled: !selectedId && !this.#isLineageOnly,
      onclick: toggleLineage,
    };
    /** @type {(text: string, label: string, factor: number) => Element} */
    const renderZoomButton = (text, label, factor) =>
      h(
        "button",
        { type: "button", title: label, "aria-label": label, onclick: () => this.#viewport.scaleZoom(factor) },
        text,
      );
    return [
      isLarge && isSearchable && this.#renderSearch(),
      h(
        "div.row.graph-controls",
        nodes.some(({ group }) => group) &&
          button(`${this.#expandedGroups.size > 0 ? "Collapse" : "Expand"} groups`, () => this.#toggleAllGroups()),
        isLarge && canFilterLineage && h("button", lineageAttributes, "Lineage only"),
        renderZoomButton("−", "Zoom out", 1 / ZOOM_STEP),
        renderZoomButton("+", "Zoom in", ZOOM_STEP),
        button("Fit", () => this.#viewport.fitContent()),
      ),
    ];
  }

  #renderSearch() {
    const selectedIndex = this.#matches.findIndex(({ id }) => id === this.#model.selectedId);
    /** @type {(event: Event & { target: HTMLInputElement }) => void} */
    const oninput = ({ target }) => {
      this.#search = target.value;
      this.#redrawGraph();
      this.#revealNode(this.#matches.find(({ id }) => this.#drawing?.nodesById.has(this.#getDrawnId(id) ?? id))?.id);
    };
    /** @type {(event: KeyboardEvent) => void} */
    const onkeydown = ({ key }) => {
      if (key !== "Enter") return;
      const candidates = [...this.#matches.slice(selectedIndex + 1), ...this.#matches];
      const href = candidates.find((node) => node.href)?.href;
      if (href) go(href);
    };
    const total = count(this.#matches.length, "match", "matches");
    const summary = selectedIndex < 0 ? total : `${number(selectedIndex + 1)} of ${total}`;
    const hint = this.#matches.length > (selectedIndex < 0 ? 0 : 1) && " · Enter selects the next";
    const label = `Find ${this.#model.noun}s by name or state`;
    return [
      h("input", { type: "search", value: this.#search, placeholder: label, "aria-label": label, oninput, onkeydown }),
      h("span.faint", { "aria-live": "polite" }, this.#search.trim() && [summary, hint]),
    ];
  }

  /** @param {string} [id] */
  #revealNode(id = "") {
    const box = this.#drawing?.nodesById.get(this.#getDrawnId(id) ?? id)?.box;
    if (box) this.#viewport.revealBox(box);
  }

  /** @param {string} [id] */
  #previewLineage(id) {
    this.#previewedId = id;
    this.#drawing?.highlightLineage(id ?? this.#getDrawnId(this.#model.selectedId));
  }

  /** @param {string} [id] */
  #handleFocus(id) {
    // A screen reader can focus a node that has no shape yet, to which the browser cannot scroll.
    if (id && !this.#drawing?.nodesById.get(id)?.labelledNode) this.#revealNode(id);
    this.#previewLineage(id);
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const [id, direction] = [findNodeId(event.target), ARROW_DIRECTIONS[event.key]];
    if (!id || !direction || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#tabStopId = this.#drawing?.findAdjacentNode(id, direction) ?? id;
    this.#redrawGraph();
    this.#revealNode(this.#tabStopId);
    this.#drawing?.nodesById.get(this.#tabStopId)?.element.focus({ preventScroll: true });
  }
}

/** @type {GraphView | undefined} */
let view;

/**
 * A page can have one graph. Its layout, zoom and search persist across the page's redraws.
 * @param {GraphModel} model
 * @returns {Element} An empty host, which is filled after `patch` has inserted it or retained its predecessor.
 */
export function renderGraph(model) {
  queueMicrotask(() => {
    const host = document.querySelector("graph-view");
    if (!host) return;
    if (view?.path !== location.pathname) view = new GraphView(model);
    view.showModel(host, model);
  });
  // `patch` reuses an element for any other with its tag name, so the host has its own.
  return h("graph-view", { "data-own": true });
}
