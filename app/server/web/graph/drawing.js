// @ts-check
// Draws one layout as SVG. Its elements persist, so that a redraw changes only states and highlights.

import { h } from "../dom.js";
import { count } from "../format.js";
import { findLineage, findReachable, indexGraph } from "./digraph.js";
import { computeLayout } from "./layout.js";

/** @import { Box, Segment } from "./layout.js" */

/**
 * @typedef {object} GraphNode
 * @property {string} id The name that is shown.
 * @property {string[]} upstreamIds
 * @property {string} state
 * @property {string} tone The class that colours the node.
 * @property {string} note A short text beside the state.
 * @property {string} [href]
 * @property {string} [group] The label under which the node is collapsed.
 * @property {number} [severity] A collapsed group shows the state of the member with the highest value.
 * @property {GraphNode[]} [members] Set if the node represents a collapsed group.
 */

/** A longer name wraps. */
const MAX_NODE_WIDTH = 248;
const TEXT_PADDING = 12;
const LINE_HEIGHT = 16;
const ARROW_LENGTH = 6;
/** The height of a node without its name. */
const BASE_NODE_HEIGHT = 30;
/** The size and the weight are those of `.graph-node .name`. */
const NAME_FONT = "550 13px";
/** A browser repaints a whole path when a part of it scrolls into view. */
const SEGMENTS_PER_PATH = 128;

/**
 * Breaks `name` after separators, or within a part that is wider than a line.
 * @param {string} name
 * @param {(text: string) => number} measureText
 * @returns {string[]}
 */
function wrapName(name, measureText) {
  /** @type {(text: string) => boolean} */
  const fitsLine = (text) => measureText(text) <= MAX_NODE_WIDTH - 2 * TEXT_PADDING;
  if (fitsLine(name)) return [name];
  const lines = [""];
  for (const part of name.split(/(?<=[ ._-])/).flatMap((part) => (fitsLine(part) ? [part] : [...part]))) {
    if (fitsLine(lines[lines.length - 1] + part)) lines[lines.length - 1] += part;
    else lines.push(part);
  }
  return lines;
}

/**
 * @param {GraphNode[]} nodes
 * @param {number} minWidth
 * @returns {{ width: number, linesById: Map<string, string[]> }} The width of every node, and the lines of each name.
 */
function measureNames(nodes, minWidth) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(0, 0).getContext("2d"));
  context.font = `${NAME_FONT} ${getComputedStyle(document.body).fontFamily}`;
  /** @type {(text: string) => number} */
  const measureText = (text) => context.measureText(text).width;
  const linesById = new Map(nodes.map(({ id }) => [id, wrapName(id, measureText)]));
  const textWidth = Math.max(...[...linesById.values()].flat().map(measureText));
  return { width: Math.max(minWidth, Math.ceil(textWidth) + 2 * TEXT_PADDING), linesById };
}

/**
 * @param {Segment} segment
 * @returns {string} SVG path data, in which each diagonal step is a curve.
 */
function formatSegment({ points, hasArrow }) {
  const steps = points.map(({ x, y }, index) => {
    const previous = points[index - 1];
    if (!previous) return `M${x} ${y}`;
    if (previous.x === x || previous.y === y) return `L${x} ${y}`;
    // The curve ends before the arrowhead, so that the line enters it horizontally.
    const curveEndX = x - Math.sign(x - previous.x) * ARROW_LENGTH;
    const middleX = (previous.x + curveEndX) / 2;
    return `C${middleX} ${previous.y} ${middleX} ${y} ${curveEndX} ${y}H${x}`;
  });
  const endX = points[points.length - 1].x;
  const arrowLength = (points.findLast(({ x }) => x !== endX)?.x ?? 0) < endX ? ARROW_LENGTH : -ARROW_LENGTH;
  return steps.join("") + (hasArrow ? `m${-arrowLength} -4l${arrowLength} 4l${-arrowLength} 4` : "");
}

/**
 * @param {Segment[]} segments
 * @returns {Element[]}
 */
function renderSegments(segments) {
  const groups = Map.groupBy(segments, (_, index) => Math.floor(index / SEGMENTS_PER_PATH));
  return [...groups.values()].map((group) => h("path", { d: group.map(formatSegment).join("") }));
}

/**
 * @param {Box} box
 * @param {string[]} lines The wrapped name.
 * @param {GraphNode} node
 * @returns {Element[]}
 */
function renderLabels({ x, y, width, height }, lines, { state, note }) {
  const firstBaseline = y + (height - lines.length * LINE_HEIGHT) / 2 + 4;
  const stateBaseline = firstBaseline + lines.length * LINE_HEIGHT + 1;
  return [
    ...lines.map((line, index) =>
      h("text.name", { x: x + TEXT_PADDING, y: firstBaseline + index * LINE_HEIGHT }, line),
    ),
    h("text.state", { x: x + TEXT_PADDING, y: stateBaseline }, state),
    ...(note ? [h("text.note", { x: x + width - TEXT_PADDING, y: stateBaseline }, note)] : []),
  ];
}

/**
 * @typedef {object} DrawnNode
 * @property {Box} box
 * @property {string[]} lines
 * @property {SVGElement} element
 * @property {Element} title
 * @property {GraphNode} [node] Its latest data.
 * @property {GraphNode} [labelledNode] The data that its labels show, if it has any.
 */

/**
 * @param {Box} box
 * @param {string[]} lines
 * @returns {DrawnNode} A node that has an accessible name, but no shape or labels.
 */
function createDrawnNode(box, lines) {
  // The title is the accessible name, and a tooltip for a zoom at which the labels are too small.
  const title = h("svg:title");
  return { box, lines, title, element: h("svg:a", { "data-id": box.id }, title) };
}

/**
 * @param {Element} element
 * @param {Record<string, string | false | undefined>} attributes
 */
function updateAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!value) element.removeAttribute(name);
    else if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

export class GraphDrawing {
  #graph;
  #highlightedEdges = h("svg:g.graph-edges.highlighted");
  /** @type {string | undefined} */
  #highlightedId;

  /**
   * @param {GraphNode[]} nodes
   * @param {{ noun: string, minNodeWidth: number }} options
   */
  constructor(nodes, { noun, minNodeWidth }) {
    const { width, linesById } = measureNames(nodes, minNodeWidth);
    /** @type {(id: string) => string[]} */
    const getLines = (id) => linesById.get(id) ?? [];
    this.#graph = indexGraph(nodes);
    this.layout = computeLayout(
      nodes.map((node) => ({ ...node, width, height: BASE_NODE_HEIGHT + LINE_HEIGHT * getLines(node.id).length })),
    );
    this.nodesById = new Map(this.layout.boxes.map((box) => [box.id, createDrawnNode(box, getLines(box.id))]));
    const frames = this.layout.frames.map(({ x, y, width, height, memberIds }) => [
      h("rect", { x, y, width, height, rx: 12 }),
      h("text", { x: x + TEXT_PADDING, y: y + 20 }, `${count(memberIds.length, noun)} with the same edges`),
    ]);
    /** @type {SVGElement} */
    this.element = h(
      "svg",
      { viewBox: `0 0 ${this.layout.width} ${this.layout.height}` },
      h("svg:g.graph-frames", frames),
      h("svg:g.graph-edges", renderSegments(this.layout.segments)),
      this.#highlightedEdges,
      [...this.nodesById.values()].map(({ element }) => element),
    );
  }

  /**
   * @param {GraphNode[]} nodes
   * @param {{ selectedId?: string, tabStopId?: string, matchingIds: Set<string> }} marks
   */
  updateNodes(nodes, { selectedId, tabStopId, matchingIds }) {
    for (const node of nodes) {
      const { id, state, tone, note, href, members } = node;
      const drawnNode = this.nodesById.get(id);
      if (!drawnNode) continue;
      drawnNode.node = node;
      const titleText = [id, state, note].filter(Boolean).join(", ");
      if (drawnNode.title.textContent !== titleText) drawnNode.title.textContent = titleText;
      updateAttributes(drawnNode.element, {
        href,
        class: `graph-node ${tone}`,
        role: members ? "button" : !href && "img",
        "aria-expanded": members && "false",
        tabindex: id === tabStopId ? "0" : "-1",
        "aria-current": id === selectedId && "true",
        "data-match": matchingIds.has(id) && "true",
      });
    }
  }

  /**
   * Adds a shape and labels to the nodes in `area` and to the tab stop, and updates all existing labels. The style and layout of
   * every node would be most of the first draw.
   * @param {Omit<Box, "id">} area
   */
  drawNodes(area) {
    for (const drawnNode of this.nodesById.values()) {
      const { box, lines, element, node, labelledNode } = drawnNode;
      const isInArea =
        box.x + box.width > area.x &&
        box.x < area.x + area.width &&
        box.y + box.height > area.y &&
        box.y < area.y + area.height;
      const isOutdated = labelledNode
        ? labelledNode.state !== node?.state || labelledNode.note !== node?.note
        : isInArea || element.getAttribute("tabindex") === "0";
      if (!node || !isOutdated) continue;
      const { x, y, width, height } = box;
      if (!labelledNode) element.append(h("rect", { x, y, width, height, rx: 8 }));
      drawnNode.labelledNode = node;
      for (const label of element.querySelectorAll("text")) label.remove();
      element.append(...renderLabels(box, lines, node));
    }
  }

  /**
   * Highlights the nodes and edges that are upstream or downstream of `id`.
   * @param {string | undefined} id
   */
  highlightLineage(id) {
    if (id === this.#highlightedId) return;
    this.#highlightedId = id;
    const lineageIds = id ? findLineage(this.#graph, id) : new Set();
    for (const [nodeId, { element }] of this.nodesById) element.toggleAttribute("data-lineage", lineageIds.has(nodeId));

    const startId = this.layout.frames.find(({ memberIds }) => id && memberIds.includes(id))?.id ?? id ?? "";
    /** @type {(near: "from" | "to", far: "from" | "to") => Set<Segment>} */
    const followSegments = (near, far) => {
      const segmentsById = Map.groupBy(this.layout.segments, (segment) => segment[near]);
      return findReachable(segmentsById.get(startId) ?? [], (segment) => segmentsById.get(segment[far]));
    };
    const segments = followSegments("from", "to").union(followSegments("to", "from"));
    this.#highlightedEdges.replaceChildren(...renderSegments([...segments]));
  }

  /**
   * @param {string} id
   * @param {number[]} direction A horizontal or vertical unit vector.
   * @returns {string | undefined} The nearest node in `direction` from `id`, preferring one in the same row or column.
   */
  findAdjacentNode(id, [unitX, unitY]) {
    const origin = this.nodesById.get(id)?.box;
    if (!origin) return undefined;
    const candidates = this.layout.boxes.map((box) => {
      const [deltaX, deltaY] = [box.x - origin.x, box.y + box.height / 2 - origin.y - origin.height / 2];
      const [distance, deviation] = [deltaX * unitX + deltaY * unitY, Math.abs(deltaX * unitY + deltaY * unitX)];
      return { id: box.id, distance, cost: distance + 4 * deviation };
    });
    return candidates.filter(({ distance }) => distance > 0).sort((left, right) => left.cost - right.cost)[0]?.id;
  }
}
