// @ts-check
// Moves the vertices of ordered layers vertically, so that links are short and straight.

/** @import { Link, Vertex } from "./layers.js" */

const BLOCK_GAP = 14;
const WAYPOINT_GAP = 7;
/** The positions change little in later sweeps. The count is odd, so that the last sweep aligns vertices with their sources. */
const SWEEP_COUNT = 7;
/**
 * Within a long edge, a waypoint displaces blocks, so that the edge stays straight. At either end of the edge it yields to them.
 * A vertex without a link to align yields to all others.
 */
const WEIGHTS = { innerWaypoint: 4, block: 1, outerWaypoint: 0.1, unlinked: 0.01 };

/**
 * @param {Vertex} vertex
 * @param {"entry" | "exit"} port
 * @returns {number}
 */
export function getPortY({ block, y }, port) {
  return block ? y + block[port].y + block[port].height / 2 : y;
}

/**
 * @param {Link} link
 * @returns {number} The vertical distance from the start of the link down to its end.
 */
export function getLinkDescent({ source, target }) {
  return getPortY(target, "entry") - getPortY(source, "exit");
}

/**
 * @param {number[]} values
 * @returns {number}
 */
function computeMedian(values) {
  values.sort((left, right) => left - right);
  return (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2 || 0;
}

/**
 * @param {Vertex} vertex
 * @param {Link[]} links Its links on the side that is being aligned.
 * @returns {number}
 */
function getWeight(vertex, links) {
  if (links.length === 0) return WEIGHTS.unlinked;
  if (vertex.block) return WEIGHTS.block;
  return links.some(({ source, target }) => !source.block && !target.block)
    ? WEIGHTS.innerWaypoint
    : WEIGHTS.outerWaypoint;
}

/**
 * Moves each vertex as near to its neighbours on one side as the order of `layer` allows. This is an isotonic regression,
 * which pools the adjacent vertices that would overlap.
 * @param {Vertex[]} layer
 * @param {"incoming" | "outgoing"} side
 */
function alignLayer(layer, side) {
  /** @type {{ weight: number, weightedShift: number, vertexCount: number }[]} */
  const pools = [];
  /** The position of each vertex if the layer were tightly packed. */
  const packedYs = [0];
  for (const [index, vertex] of layer.entries()) {
    const gap = vertex.block || layer[index + 1]?.block ? BLOCK_GAP : WAYPOINT_GAP;
    packedYs.push(packedYs[index] + (vertex.block?.height ?? 0) + gap);
    const descent = computeMedian(vertex[side].map(getLinkDescent));
    const idealY = vertex.y + (side === "incoming" ? -descent : descent);
    const weight = getWeight(vertex, vertex[side]);
    const pool = { weight, weightedShift: weight * (idealY - packedYs[index]), vertexCount: 1 };
    let last = pools.at(-1);
    while (last && last.weightedShift / last.weight > pool.weightedShift / pool.weight) {
      pool.weight += last.weight;
      pool.weightedShift += last.weightedShift;
      pool.vertexCount += last.vertexCount;
      pools.pop();
      last = pools.at(-1);
    }
    pools.push(pool);
  }
  let index = 0;
  for (const { weight, weightedShift, vertexCount } of pools) {
    const shift = Math.round(weightedShift / weight);
    for (const end = index + vertexCount; index < end; index++) layer[index].y = packedYs[index] + shift;
  }
}

/**
 * Sets the `y` of each vertex, starting at 0.
 * @param {Vertex[][]} layers
 * @returns {number} The total height.
 */
export function assignVerticalPositions(layers) {
  for (let sweep = 0; sweep < SWEEP_COUNT; sweep++) {
    const isForward = sweep % 2 === 0;
    for (const layer of isForward ? layers : layers.toReversed())
      alignLayer(layer, isForward ? "incoming" : "outgoing");
  }
  const top = Math.min(...layers.map((layer) => layer[0].y));
  let height = 0;
  for (const vertex of layers.flat()) {
    vertex.y -= top;
    height = Math.max(height, vertex.y + (vertex.block?.height ?? 0));
  }
  return height;
}
