// @ts-check
// Traversals of a directed graph.

/**
 * @typedef {{ id: string, upstreamIds: string[] }} DigraphNode
 * @typedef {{ upstream: Map<string, string[]>, downstream: Map<string, string[]> }} Digraph
 */

/**
 * Omits repeated edges, edges from a node to itself, and edges from outside `nodes`.
 * @param {DigraphNode[]} nodes
 * @returns {Digraph}
 */
export function indexGraph(nodes) {
  /** @type {Digraph} */
  const graph = { upstream: new Map(), downstream: new Map(nodes.map(({ id }) => [id, []])) };
  for (const { id, upstreamIds } of nodes) {
    const validIds = [...new Set(upstreamIds)].filter((other) => other !== id && graph.downstream.has(other));
    graph.upstream.set(id, validIds);
    for (const upstreamId of validIds) graph.downstream.get(upstreamId)?.push(id);
  }
  return graph;
}

/**
 * @template T
 * @param {Iterable<T>} startNodes
 * @param {(node: T) => Iterable<T> | undefined} listNeighbours
 * @returns {Set<T>} `startNodes` and all nodes reachable from them, nearest first.
 */
export function findReachable(startNodes, listNeighbours) {
  const nodes = new Set(startNodes);
  // Iterating over a Set also visits the elements that the loop adds.
  for (const node of nodes) {
    for (const neighbour of listNeighbours(node) ?? []) nodes.add(neighbour);
  }
  return nodes;
}

/**
 * @param {Digraph} graph
 * @param {string} id
 * @returns {Set<string>} `id`, and the nodes that are upstream or downstream of it at any distance.
 */
export function findLineage({ upstream, downstream }, id) {
  return findReachable([id], (node) => upstream.get(node)).union(findReachable([id], (node) => downstream.get(node)));
}

/**
 * @param {Digraph} graph
 * @returns {Map<string, number>} The rank of each node, in ascending order. Only an edge that closes a cycle descends.
 */
export function rankTopologically({ upstream }) {
  const [ranks, visitedIds] = [new Map(), new Set()];
  /** @type {(id: string) => void} */
  const visitNode = (id) => {
    if (visitedIds.has(id)) return;
    visitedIds.add(id);
    upstream.get(id)?.forEach(visitNode);
    ranks.set(id, ranks.size);
  };
  upstream.keys().forEach(visitNode);
  return ranks;
}
