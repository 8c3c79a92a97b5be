// @ts-check
// Replaces the nodes of each collapsed group with one node. It uses no DOM.

import { findReachable, indexGraph, rankTopologically } from "./digraph.js";

/** @import { GraphNode } from "./drawing.js" */

/**
 * @typedef {object} CollapsedGraph
 * @property {GraphNode[]} nodes
 * @property {Map<string, string>} drawnIds The ID in `nodes` for the ID of each original node.
 */

/**
 * @param {GraphNode[]} nodes
 * @param {(id: string) => string} getKey
 * @returns {{ id: string, upstreamIds: string[], members: GraphNode[] }[]} One node for each key.
 */
function mergeNodes(nodes, getKey) {
  return [...Map.groupBy(nodes, ({ id }) => getKey(id))].map(([key, members]) => {
    const upstreamKeys = new Set(members.flatMap(({ upstreamIds }) => upstreamIds.map(getKey)));
    upstreamKeys.delete(key);
    return { id: key, upstreamIds: [...upstreamKeys], members };
  });
}

/**
 * Kosaraju's algorithm.
 * @param {{ id: string, upstreamIds: string[] }[]} nodes
 * @returns {Map<string, string>} For each node, the ID that represents its strongly connected component.
 */
function findComponents(nodes) {
  const [graph, components] = [indexGraph(nodes), new Map()];
  for (const rootId of [...rankTopologically(graph).keys()].reverse()) {
    if (components.has(rootId)) continue;
    const memberIds = findReachable([rootId], (id) =>
      graph.downstream.get(id)?.filter((next) => !components.has(next)),
    );
    for (const id of memberIds) components.set(id, rootId);
  }
  return components;
}

/**
 * A path that leaves a group and returns to it would become a cycle. A node's stage increases along each edge of such a cycle,
 * so merging only the nodes of one stage leaves the graph acyclic. Every node of another group has stage 0.
 * @param {GraphNode[]} nodes In topological order.
 * @param {(id: string) => string} getKey
 * @returns {Map<string, number>}
 */
function assignStages(nodes, getKey) {
  const [components, stages] = [findComponents(mergeNodes(nodes, getKey)), new Map()];
  for (const { id, upstreamIds } of nodes) {
    const key = getKey(id);
    const upstreamStages = upstreamIds
      .filter((upstreamId) => components.get(getKey(upstreamId)) === components.get(key))
      .map((upstreamId) => (stages.get(upstreamId) ?? 0) + (getKey(upstreamId) === key ? 0 : 1));
    stages.set(id, Math.max(0, ...upstreamStages));
  }
  return stages;
}

/**
 * @param {string} id
 * @param {GraphNode[]} members
 * @returns {Omit<GraphNode, "upstreamIds">} A node with the state of the most severe member.
 */
function summarizeMembers(id, members) {
  const { state, tone, group } = members.reduce((worst, each) =>
    (each.severity ?? 0) > (worst.severity ?? 0) ? each : worst,
  );
  const stateCount = members.filter((member) => member.state === state && member.tone === tone).length;
  const note = stateCount < members.length ? `${stateCount} of ${members.length}` : "";
  return { id, state, tone, note, group, members };
}

/**
 * @param {GraphNode[]} nodes In topological order. No ID contains a space.
 * @param {Set<string>} expandedGroups
 * @param {string} noun What a node is, such as "task".
 * @returns {CollapsedGraph}
 */
export function collapseGroups(nodes, expandedGroups, noun) {
  const collapsedNodes = nodes.filter(({ group }) => group && !expandedGroups.has(group));
  if (collapsedNodes.length === 0) return { nodes, drawnIds: new Map(nodes.map(({ id }) => [id, id])) };
  const groupKeys = new Map(collapsedNodes.map(({ id, group }) => [id, `group ${group}`]));
  const stages = assignStages(nodes, (id) => groupKeys.get(id) ?? id);

  const drawnIds = new Map(nodes.map(({ id }) => [id, id]));
  for (const [group, members] of Map.groupBy(collapsedNodes, (node) => node.group)) {
    const parts = [...Map.groupBy(members, ({ id }) => stages.get(id) ?? 0)].sort(([left], [right]) => left - right);
    for (const [index, [, part]] of parts.entries()) {
      if (part.length === 1) continue;
      const partLabel = parts.length > 1 ? `part ${index + 1}, ` : "";
      for (const { id } of part) drawnIds.set(id, `${group} (${partLabel}${part.length} ${noun}s)`);
    }
  }
  const mergedNodes = mergeNodes(nodes, (id) => drawnIds.get(id) ?? id).map(({ id, upstreamIds, members }) => ({
    ...(members.length > 1 ? summarizeMembers(id, members) : members[0]),
    upstreamIds,
  }));
  return { nodes: mergedNodes, drawnIds };
}
