// @ts-check
// Assigns the vertices of a connected graph to layers, and orders each layer so that few links cross.

import { findReachable } from "./digraph.js";

/** @import { Block } from "./blocks.js" */

/** More sweeps rarely remove a crossing. */
const MAX_SWEEPS = 8;
/** Limits the links that the sweeps from one initial order visit, so that a very dense graph does not freeze the page. */
const MAX_LINK_VISITS = 50_000;

/**
 * @typedef {object} Vertex
 * @property {Block} [block] Absent from a waypoint, which is where an edge passes through a layer.
 * @property {number} layer
 * @property {number} index The position within the layer.
 * @property {number} y
 * @property {Link[]} incoming
 * @property {Link[]} outgoing
 */

/**
 * @typedef {object} Link
 * @property {Vertex} source
 * @property {Vertex} target
 * @property {boolean} isReversed The edge closes a cycle, so it really points from `target` to `source`.
 */

/**
 * @param {Block | undefined} block
 * @param {number} layer
 * @returns {Vertex}
 */
export function createVertex(block, layer = 0) {
  return { block, layer, index: 0, y: 0, incoming: [], outgoing: [] };
}

/**
 * @param {Vertex} source
 * @param {Vertex} target
 * @param {boolean} isReversed
 */
export function addLink(source, target, isReversed) {
  const link = { source, target, isReversed };
  source.outgoing.push(link);
  target.incoming.push(link);
}

/**
 * @param {Vertex} vertex
 * @returns {Vertex[]}
 */
export function listNeighbours({ incoming, outgoing }) {
  return [...incoming.map(({ source }) => source), ...outgoing.map(({ target }) => target)];
}

/**
 * Puts each vertex in the first possible layer, or in the last one if that shortens more links than it lengthens.
 * @param {Vertex[]} vertices In topological order.
 */
function assignLayers(vertices) {
  for (const vertex of vertices) {
    vertex.layer = Math.max(-1, ...vertex.incoming.map(({ source }) => source.layer)) + 1;
  }
  for (const vertex of vertices.toReversed()) {
    if (vertex.outgoing.length >= Math.max(1, vertex.incoming.length)) {
      vertex.layer = Math.min(...vertex.outgoing.map(({ target }) => target.layer)) - 1;
    }
  }
}

/**
 * Replaces each link that skips layers with links through waypoints. The links of one source, or of one target, share their
 * waypoints. A waypoint never serves both, so every path through waypoints is an edge of the graph.
 * @param {Vertex[]} vertices
 */
function insertWaypoints(vertices) {
  /** @type {(links: Link[]) => number} */
  const countLongLinks = (links) => links.filter(({ source, target }) => target.layer > source.layer + 1).length;
  // Each trunk is a vertex, followed by its waypoints.
  const trunks = new Map(
    vertices.map((vertex) => [
      vertex,
      {
        outgoing: { linkCount: countLongLinks(vertex.outgoing), path: [vertex] },
        incoming: { linkCount: countLongLinks(vertex.incoming), path: [vertex] },
      },
    ]),
  );
  const links = vertices.flatMap((vertex) => vertex.outgoing);
  for (const vertex of vertices) Object.assign(vertex, { incoming: [], outgoing: [] });

  for (const { source, target, isReversed } of links) {
    const sourceTrunk = (!isReversed && trunks.get(source)?.outgoing) || { linkCount: Infinity, path: [source] };
    const targetTrunk = trunks.get(target)?.incoming ?? sourceTrunk;
    const isFromSource = sourceTrunk.linkCount >= targetTrunk.linkCount;
    const [{ path }, farEnd, step] = isFromSource ? [sourceTrunk, target, 1] : [targetTrunk, source, -1];
    /** @type {(near: Vertex, far: Vertex) => void} */
    const connectVertices = (near, far) =>
      isFromSource ? addLink(near, far, isReversed) : addLink(far, near, isReversed);
    const span = target.layer - source.layer;
    while (path.length < span) {
      const waypoint = createVertex(undefined, path[0].layer + step * path.length);
      connectVertices(path[path.length - 1], waypoint);
      path.push(waypoint);
    }
    connectVertices(path[span - 1], farEnd);
  }
}

/**
 * @param {Vertex[]} vertices
 * @returns {Vertex[][]} Two orders of all vertices and waypoints. In the first, a tree has no crossings. In the second, a zigzag
 * between two layers has none.
 */
function listInitialOrders(vertices) {
  /** @type {Set<Vertex>} */
  const depthFirstOrder = new Set();
  /** @type {(vertex: Vertex) => void} */
  const visitVertex = (vertex) => {
    if (depthFirstOrder.has(vertex)) return;
    depthFirstOrder.add(vertex);
    for (const { target } of vertex.outgoing) visitVertex(target);
  };
  vertices.forEach(visitVertex);
  const farthestVertices = [...findReachable([vertices[0]], listNeighbours)].slice(-1);
  return [[...depthFirstOrder], [...findReachable(farthestVertices, listNeighbours)]];
}

/**
 * Sets the `index` of each vertex.
 * @param {Vertex[]} vertices
 * @returns {Vertex[][]}
 */
function groupByLayer(vertices) {
  /** @type {Vertex[][]} */
  const layers = [];
  for (const vertex of vertices) {
    layers[vertex.layer] ??= [];
    vertex.index = layers[vertex.layer].push(vertex) - 1;
  }
  return layers.filter(Boolean);
}

/**
 * @param {Vertex[][]} layers
 * @returns {number}
 */
function countCrossings(layers) {
  let crossingCount = 0;
  for (const [layerIndex, layer] of layers.slice(0, -1).entries()) {
    // A Fenwick tree of the number of earlier links that end at each index, or at a greater one.
    const tree = new Uint32Array(layers[layerIndex + 1].length + 1);
    for (const { outgoing } of layer) {
      for (const { target } of outgoing) {
        for (let node = target.index + 2; node < tree.length; node += node & -node) crossingCount += tree[node];
      }
      for (const { target } of outgoing) {
        for (let node = target.index + 1; node > 0; node -= node & -node) tree[node]++;
      }
    }
  }
  return crossingCount;
}

/**
 * Sorts `layer` by the mean index of each vertex's neighbours on one side. A vertex without any retains its index.
 * @param {Vertex[]} layer
 * @param {"incoming" | "outgoing"} side
 */
function sortLayer(layer, side) {
  const entries = layer
    .filter((vertex) => vertex[side].length > 0)
    .map((vertex) => {
      const sum = vertex[side].reduce((sum, link) => sum + (side === "incoming" ? link.source : link.target).index, 0);
      return { vertex, meanIndex: sum / vertex[side].length };
    });
  const indices = entries.map(({ vertex }) => vertex.index);
  entries.sort((left, right) => left.meanIndex - right.meanIndex);
  for (const [rank, { vertex }] of entries.entries()) {
    vertex.index = indices[rank];
    layer[vertex.index] = vertex;
  }
}

/**
 * @param {Vertex[]} vertices A connected graph, in topological order.
 * @returns {Vertex[][]} The layers from left to right, each from top to bottom. Every link joins two adjacent layers.
 */
export function buildLayers(vertices) {
  assignLayers(vertices);
  insertWaypoints(vertices);
  let best = { order: vertices, crossingCount: Infinity };
  for (const order of listInitialOrders(vertices)) {
    const layers = groupByLayer(order);
    const linkCount = order.reduce((sum, vertex) => sum + vertex.outgoing.length, 0);
    const sweepCount = Math.min(MAX_SWEEPS, Math.ceil(MAX_LINK_VISITS / linkCount));
    for (let sweep = 0; sweep <= sweepCount && best.crossingCount > 0; sweep++) {
      // Sweep 0 measures the initial order.
      if (sweep % 2 === 1) for (const layer of layers.toReversed()) sortLayer(layer, "outgoing");
      else if (sweep > 0) for (const layer of layers) sortLayer(layer, "incoming");
      const crossingCount = countCrossings(layers);
      if (crossingCount < best.crossingCount) best = { order: layers.flat(), crossingCount };
    }
  }
  return groupByLayer(best.order);
}
