// @ts-check
// Lays out a directed graph from left to right, in layers. It uses no DOM.

import { ASPECT_RATIO, createSingleBlock, findGridBlocks } from "./blocks.js";
import { assignVerticalPositions, getLinkDescent, getPortY } from "./coordinates.js";
import { findReachable, indexGraph, rankTopologically } from "./digraph.js";
import { addLink, buildLayers, createVertex, listNeighbours } from "./layers.js";

/** @import { SizedNode } from "./blocks.js" */
/** @import { DigraphNode } from "./digraph.js" */
/** @import { Link, Vertex } from "./layers.js" */

const MARGIN = 16;
const COMPONENT_GAP = 32;
/** The gap between two layers grows with their steepest link, so that its curves stay distinct. */
const LAYER_GAP = { min: 44, max: 220, perDescent: 0.1 };

/**
 * @typedef {{ x: number, y: number }} Point
 * @typedef {Point & { id: string, width: number, height: number }} Box
 */

/**
 * A part of one or more edges. `from` and `to` are the IDs of nodes, frames or waypoints.
 * @typedef {{ from: string, to: string, points: Point[], hasArrow: boolean }} Segment
 */

/**
 * @typedef {object} Layout
 * @property {number} width
 * @property {number} height
 * @property {Box[]} boxes One for each node.
 * @property {(Box & { memberIds: string[] })[]} frames An edge of a frame applies to each of its members.
 * @property {Segment[]} segments
 */

/**
 * @param {(DigraphNode & SizedNode)[]} nodes
 * @returns {Vertex[]} One linked vertex for each block, in topological order.
 */
function createVertices(nodes) {
  const graph = indexGraph(nodes);
  const ranks = rankTopologically(graph);
  /** @type {(id: string) => number} */
  const getRank = (id) => ranks.get(id) ?? 0;
  const sortedNodes = nodes.toSorted((left, right) => getRank(left.id) - getRank(right.id));
  const packableNodes = sortedNodes.filter(
    ({ id }) =>
      graph.upstream.get(id)?.every((other) => getRank(other) < getRank(id)) &&
      graph.downstream.get(id)?.every((other) => getRank(other) > getRank(id)),
  );
  /** @type {Map<string, Vertex>} */
  const verticesById = new Map();
  for (const block of findGridBlocks(packableNodes, graph)) {
    const vertex = createVertex(block);
    for (const { id } of block.members) verticesById.set(id, vertex);
  }
  for (const node of sortedNodes) {
    if (!verticesById.has(node.id)) verticesById.set(node.id, createVertex(createSingleBlock(node)));
  }

  /** @type {Set<Vertex>} */
  const vertices = new Set();
  for (const { id } of sortedNodes) {
    const vertex = verticesById.get(id);
    // The first member of a block has all of the block's incoming edges.
    if (!vertex || vertices.has(vertex)) continue;
    vertices.add(vertex);
    const upstreamIdsByVertex = new Map(graph.upstream.get(id)?.map((other) => [verticesById.get(other), other]));
    for (const [upstream, upstreamId] of upstreamIdsByVertex) {
      if (!upstream) continue;
      if (getRank(upstreamId) < getRank(id)) addLink(upstream, vertex, false);
      else addLink(vertex, upstream, true);
    }
  }
  return [...vertices];
}

/**
 * @param {Vertex[]} vertices
 * @returns {Vertex[][]} The connected components, each in the order of `vertices`.
 */
function splitComponents(vertices) {
  const roots = new Map();
  for (const root of vertices) {
    if (!roots.has(root)) for (const vertex of findReachable([root], listNeighbours)) roots.set(vertex, root);
  }
  return [...Map.groupBy(vertices, (vertex) => roots.get(vertex)).values()];
}

/**
 * @typedef {object} Component
 * @property {{ vertices: Vertex[], x: number, width: number }[]} columns
 * @property {number} width
 * @property {number} height
 */

/**
 * @param {Vertex[]} vertices
 * @returns {Component}
 */
function layOutComponent(vertices) {
  const layers = buildLayers(vertices);
  const height = assignVerticalPositions(layers);
  let right = 0;
  const columns = layers.map((layer, index) => {
    const links = layer.flatMap((vertex) => vertex.incoming);
    const maxDescent = links.reduce((max, link) => Math.max(max, Math.abs(getLinkDescent(link))), 0);
    const gap = Math.round(Math.min(LAYER_GAP.max, LAYER_GAP.min + maxDescent * LAYER_GAP.perDescent));
    const x = index === 0 ? 0 : right + gap;
    const width = layer.reduce((max, { block }) => Math.max(max, block?.width ?? 0), 0);
    right = x + width;
    return { vertices: layer, x, width };
  });
  return { columns, width: right, height };
}

/**
 * @param {Layout} layout
 * @param {Component} component
 * @param {Point} origin
 * @param {(waypoint: Vertex) => string} getWaypointId
 */
function addComponent(layout, { columns }, origin, getWaypointId) {
  for (const [columnIndex, column] of columns.entries()) {
    const left = origin.x + column.x;
    /** @type {(link: Link) => Segment} */
    const createSegment = ({ source, target, isReversed }) => {
      const [exit, entry] = [source.block?.exit, target.block?.entry];
      const [startY, endY] = [origin.y + getPortY(source, "exit"), origin.y + getPortY(target, "entry")];
      const nextLeft = origin.x + columns[columnIndex + 1].x;
      const points = [
        { x: left + (exit ? exit.x + exit.width : 0), y: startY },
        { x: left + column.width, y: startY },
        { x: nextLeft, y: endY },
        { x: nextLeft + (entry?.x ?? 0), y: endY },
      ];
      const [from, to] = [exit?.id ?? getWaypointId(source), entry?.id ?? getWaypointId(target)];
      return isReversed
        ? { from: to, to: from, points: points.reverse(), hasArrow: Boolean(exit) }
        : { from, to, points, hasArrow: Boolean(entry) };
    };
    for (const { block, outgoing, y } of column.vertices) {
      layout.segments.push(...outgoing.map(createSegment));
      if (!block) continue;
      /** @type {<T extends Point>(point: T) => T} */
      const translatePoint = (point) => ({ ...point, x: left + point.x, y: origin.y + y + point.y });
      layout.boxes.push(...block.members.map(translatePoint));
      layout.segments.push(...block.segments.map((part) => ({ ...part, points: part.points.map(translatePoint) })));
      if (block.frame) {
        layout.frames.push({ ...translatePoint(block.frame), memberIds: block.members.map(({ id }) => id) });
      }
    }
  }
}

/**
 * @param {(DigraphNode & SizedNode)[]} nodes No ID starts with `#`. The graph may have cycles.
 * @returns {Layout}
 */
export function computeLayout(nodes) {
  const components = splitComponents(createVertices(nodes)).map(layOutComponent);
  components.sort((left, right) => right.height - left.height);
  const area = components.reduce((sum, { width, height }) => sum + width * (height + COMPONENT_GAP), 0);
  const rowWidth = Math.max(Math.sqrt(area * ASPECT_RATIO), ...components.map(({ width }) => width));

  const waypointIds = new Map();
  /** @type {(waypoint: Vertex) => string} */
  const getWaypointId = (waypoint) =>
    waypointIds.get(waypoint) ?? waypointIds.set(waypoint, `#${waypointIds.size}`).get(waypoint);
  /** @type {Layout} */
  const layout = { width: 0, height: 0, boxes: [], frames: [], segments: [] };
  // The components fill rows, tallest first.
  let origin = { x: MARGIN, y: MARGIN };
  for (const component of components) {
    if (origin.x + component.width > MARGIN + rowWidth) {
      origin = { x: MARGIN, y: layout.height - MARGIN + COMPONENT_GAP };
    }
    addComponent(layout, component, origin, getWaypointId);
    layout.width = Math.max(layout.width, origin.x + component.width + MARGIN);
    layout.height = Math.max(layout.height, origin.y + component.height + MARGIN);
    origin = { ...origin, x: origin.x + component.width + COMPONENT_GAP };
  }
  return layout;
}
