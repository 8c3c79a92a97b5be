// Tests the collapsing of groups in a graph.

import assert from "node:assert/strict";
import { test } from "node:test";
import { indexGraph, rankTopologically } from "../../app/server/web/graph/digraph.js";
import { collapseGroups } from "../../app/server/web/graph/groups.js";

const createNode = (id, group, upstreamIds = [], fields = {}) => ({
  id,
  group,
  upstreamIds,
  state: "succeeded",
  tone: "good",
  note: "",
  ...fields,
});
const listEdges = (nodes, expandedGroups = []) =>
  collapseGroups(nodes, new Set(expandedGroups), "task").nodes.map(({ id, upstreamIds }) => `${id} < ${upstreamIds}`);

test("merges a group whose members have different depths, and shows its worst state", () => {
  const failure = { state: "failed", tone: "bad", severity: 1 };
  const nodes = [
    createNode("x"),
    createNode("a", "g"),
    createNode("b", "g", ["x"], failure),
    createNode("y", "single", ["a", "b"]),
  ];
  assert.deepEqual(listEdges(nodes), ["x < ", "g (2 tasks) < x", "y < g (2 tasks)"]);
  assert.partialDeepStrictEqual(collapseGroups(nodes, new Set(), "task").nodes[1], {
    state: "failed",
    tone: "bad",
    note: "1 of 2",
  });
  assert.deepEqual(listEdges(nodes, ["g"]), ["x < ", "a < ", "b < x", "y < a,b"]);
});

test("splits a group that a path leaves and returns to", () => {
  const nodes = [
    createNode("a", "g"),
    createNode("b", "g", ["a"]),
    createNode("x", undefined, ["b"]),
    createNode("c", "g", ["x"]),
    createNode("d", "g", ["c"]),
  ];
  assert.deepEqual(listEdges(nodes), ["g (part 1, 2 tasks) < ", "x < g (part 1, 2 tasks)", "g (part 2, 2 tasks) < x"]);
});

test("keeps every node and edge of a random graph, and creates no cycle", () => {
  let seed = 1;
  const generateInteger = (limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  for (let iteration = 0; iteration < 300; iteration++) {
    const nodes = Array.from({ length: 2 + generateInteger(30) }, (_, index) => {
      const upstreamIds = Array.from({ length: index && generateInteger(3) }, () => `n${generateInteger(index)}`);
      return createNode(`n${index}`, [undefined, "a", "b", "c", "n1"][generateInteger(5)], upstreamIds);
    });
    const { nodes: drawnNodes, drawnIds } = collapseGroups(nodes, new Set(iteration % 2 ? ["a"] : []), "task");
    const memberIds = drawnNodes.flatMap((node) => node.members ?? node).map(({ id }) => id);
    assert.deepEqual(memberIds.sort(), nodes.map(({ id }) => id).sort());
    const graph = indexGraph(drawnNodes);
    const ranks = rankTopologically(graph);
    for (const { id, upstreamIds } of nodes) {
      for (const upstreamId of upstreamIds) {
        const [source, target] = [drawnIds.get(upstreamId), drawnIds.get(id)];
        if (source === target) continue;
        assert.ok(graph.upstream.get(target).includes(source), `iteration ${iteration} lost an edge`);
        assert.ok(ranks.get(source) < ranks.get(target), `iteration ${iteration} has a cycle`);
      }
    }
  }
});
