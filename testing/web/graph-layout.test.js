// Property tests of the graph layout, on seeded graphs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { findReachable } from "../../app/server/web/graph/digraph.js";
import { computeLayout } from "../../app/server/web/graph/layout.js";

/** Returns a function that yields integers below its argument. */
function createRandom(seed) {
  let state = seed;
  return (limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}

/** `listUpstream` returns the indices of the upstream nodes of an index. */
function createNodes(nodeCount, listUpstream, getHeight = () => 46) {
  return Array.from({ length: nodeCount }, (_, index) => ({
    id: `n${index}`,
    upstreamIds: listUpstream(index).map((upstream) => `n${upstream}`),
    width: 168,
    height: getHeight(),
  }));
}

/** Concatenates fans, chains, and nodes with random edges. One graph in three also has edges that can close cycles. */
function createMixedNodes(seed) {
  const getRandom = createRandom(seed);
  const upstreams = [];
  const pickNodes = (limit) => Array.from({ length: limit && getRandom(4) }, () => getRandom(limit));
  for (let partCount = 1 + getRandom(6); partCount > 0; partCount--) {
    const [start, length, shape] = [upstreams.length, 1 + getRandom(13), getRandom(3)];
    const shared = pickNodes(start);
    const indices = Array.from({ length }, (_, offset) => start + offset);
    const listUpstream = [() => shared, (index) => (index > start ? [index - 1] : shared), pickNodes][shape];
    upstreams.push(...indices.map(listUpstream), shape === 0 ? indices : [indices.at(-1)]);
  }
  for (let edgeCount = seed % 3 ? 0 : 3; edgeCount > 0; edgeCount--) {
    const index = getRandom(upstreams.length);
    upstreams[index] = [...upstreams[index], getRandom(upstreams.length)];
  }
  return createNodes(
    upstreams.length,
    (index) => upstreams[index],
    () => 46 + 16 * getRandom(3),
  );
}

/** Lists the edges that a reader finds by following segments through waypoints. */
function traceEdges({ boxes, frames, segments }) {
  const memberIds = new Map([
    ...boxes.map(({ id }) => [id, [id]]),
    ...frames.map((frame) => [frame.id, frame.memberIds]),
  ]);
  const segmentsByStart = Map.groupBy(segments, ({ from }) => from);
  return [...memberIds].flatMap(([id, sources]) => {
    const reached = findReachable(segmentsByStart.get(id) ?? [], ({ to, points, hasArrow }) => {
      assert.equal(hasArrow, memberIds.has(to));
      const nextSegments = hasArrow ? [] : segmentsByStart.get(to);
      for (const next of nextSegments) assert.deepEqual(next.points[0], points.at(-1));
      return nextSegments;
    });
    const targets = [...reached].flatMap(({ to }) => memberIds.get(to) ?? []);
    return sources.flatMap((source) => targets.map((target) => `${source} ${target}`));
  });
}

function isOverlapping(first, second) {
  const isOverlappingOn = (axis, size) =>
    first[axis] < second[axis] + second[size] && second[axis] < first[axis] + first[size];
  return isOverlappingOn("x", "width") && isOverlappingOn("y", "height");
}

function listStepBounds({ points }) {
  return points.slice(1).map(({ x, y }, index) => ({
    x: Math.min(x, points[index].x),
    y: Math.min(y, points[index].y),
    width: Math.abs(x - points[index].x),
    height: Math.abs(y - points[index].y),
  }));
}

function countCrossings({ segments }) {
  const curves = segments.filter(({ points }) => points.length === 4).map(({ points }) => points.slice(1, 3));
  const isCrossing = ([start, end], [otherStart, otherEnd]) =>
    start.x === otherStart.x && start.y < otherStart.y && end.y > otherEnd.y;
  return curves.reduce((sum, curve) => sum + curves.filter((other) => isCrossing(curve, other)).length, 0);
}

test("draws exactly the graph's edges, and nothing across a node", () => {
  let frameCount = 0;
  for (let seed = 0; seed < 200; seed++) {
    const nodes = createMixedNodes(seed);
    const layout = computeLayout(nodes);
    const { boxes, frames, segments } = layout;
    const message = `seed ${seed}`;
    frameCount += frames.length;
    assert.deepEqual(boxes.map(({ id }) => id).sort(), nodes.map(({ id }) => id).sort(), message);

    const expectedEdges = nodes.flatMap(({ id, upstreamIds }) =>
      [...new Set(upstreamIds)].filter((other) => other !== id).map((other) => `${other} ${id}`),
    );
    assert.deepEqual(traceEdges(layout).sort(), expectedEdges.sort(), message);

    const steps = segments.flatMap(listStepBounds);
    for (const box of [...boxes, ...frames]) {
      assert.ok(box.x >= 0 && box.x + box.width <= layout.width, message);
      assert.ok(box.y >= 0 && box.y + box.height <= layout.height, message);
      const overlappingIds = boxes.filter((other) => isOverlapping(box, other)).map(({ id }) => id);
      assert.deepEqual(overlappingIds, box.memberIds ?? [box.id], message);
      assert.ok(!steps.some((step) => isOverlapping(box, step)), message);
      for (const { from, to, points } of segments) {
        for (const { x, y } of [from === box.id && points[0], to === box.id && points.at(-1)].filter(Boolean)) {
          assert.ok([box.x, box.x + box.width].includes(x) && y === box.y + box.height / 2, message);
        }
      }
    }
    // Only a cycle makes a segment between layers point to the left.
    assert.ok(seed % 3 === 0 || segments.every(({ points }) => points.length !== 4 || points[0].x < points[3].x));
  }
  assert.ok(frameCount > 0, "no graph had a fan");
});

test("draws trees without crossings", () => {
  for (let seed = 0; seed < 20; seed++) {
    const getRandom = createRandom(seed);
    const parents = Array.from({ length: 80 }, (_, index) => (index ? getRandom(index) : -1));
    const listParents = (index) => (index ? [parents[index]] : []);
    const listChildren = (index) => [...parents.keys()].filter((child) => parents[child] === index);
    for (const listUpstream of [listParents, listChildren]) {
      assert.equal(countCrossings(computeLayout(createNodes(parents.length, listUpstream))), 0, `seed ${seed}`);
    }
  }
});

test("removes the crossings of a shuffled zigzag", () => {
  // Target `i` needs the sources `i` and `i + 1`. The sources are declared in another order.
  const getSourceIndex = (position) => (position * 5) % 7;
  const nodes = createNodes(13, (index) => (index < 7 ? [] : [index - 7, index - 6].map(getSourceIndex)));
  assert.equal(countCrossings(computeLayout(nodes)), 0);
});

test("packs a wide fan and a long chain into about the shape of a screen", () => {
  const middleIndices = Array.from({ length: 498 }, (_, index) => index + 1);
  const listFanUpstream = (index) => (index === 499 ? middleIndices : index ? [0] : []);
  const listChainUpstream = (index) => (index ? [index - 1] : []);
  for (const listUpstream of [listFanUpstream, listChainUpstream]) {
    const { width, height } = computeLayout(createNodes(500, listUpstream));
    assert.ok(height < width && width < 3 * height, `${width} by ${height}`);
  }
});

test("shares the waypoints of edges that have a common end", () => {
  const earlierIndices = Array.from({ length: 499 }, (_, index) => index);
  const nodes = createNodes(500, (index) => (index === 499 ? earlierIndices : index ? [0, index - 1] : []));
  assert.ok(computeLayout(nodes).segments.length < 6 * nodes.length);
});
