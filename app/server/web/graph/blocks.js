// @ts-check
// Packs wide fans and long chains into grids, each of which the layered layout treats as one vertex.

/** @import { Digraph } from "./digraph.js" */
/** @import { Box, Segment } from "./layout.js" */

/** Fewer nodes fit on a screen in one column or one row. */
const MIN_GRID_NODES = 9;
const MIN_CHAIN_COLUMNS = 4;
/** The width of a grid relative to its height, which resembles that of the viewport. */
export const ASPECT_RATIO = 2;
const FAN_SPACING = { gapX: 8, gapY: 8, padding: 10, headerHeight: 20 };
/** The padding and the gap between rows contain the edge that returns to the start of the next row. */
const CHAIN_SPACING = { gapX: 28, gapY: 28, padding: 14, headerHeight: 0 };

/**
 * Coordinates are relative to the block.
 * @typedef {object} Block
 * @property {number} width
 * @property {number} height
 * @property {Box[]} members
 * @property {Box} [frame] Encloses a fan: nodes that have the same upstream nodes and the same downstream nodes.
 * @property {Box} entry The member or frame at which incoming edges end.
 * @property {Box} exit The member or frame at which outgoing edges start.
 * @property {Segment[]} segments The edges between members.
 */

/** @typedef {Omit<Box, "x" | "y">} SizedNode */

/**
 * @param {SizedNode[]} nodes
 * @param {typeof FAN_SPACING} spacing
 * @param {number} minColumnCount
 * @returns {Pick<Block, "width" | "height" | "members">}
 */
function arrangeGrid(nodes, { gapX, gapY, padding, headerHeight }, minColumnCount) {
  const width = Math.max(...nodes.map((node) => node.width));
  const meanHeight = nodes.reduce((sum, node) => sum + node.height, 0) / nodes.length;
  const idealColumnCount = Math.sqrt((nodes.length * ASPECT_RATIO * (meanHeight + gapY)) / (width + gapX));
  const columnCount = Math.min(nodes.length, Math.max(minColumnCount, Math.round(idealColumnCount)));
  /** @type {Box[]} */
  const members = [];
  let y = padding + headerHeight;
  for (let start = 0; start < nodes.length; start += columnCount) {
    const row = nodes.slice(start, start + columnCount);
    const height = Math.max(...row.map((node) => node.height));
    members.push(...row.map(({ id }, column) => ({ id, x: padding + column * (width + gapX), y, width, height })));
    y += height + gapY;
  }
  return { members, width: columnCount * (width + gapX) - gapX + 2 * padding, height: y - gapY + padding };
}

/**
 * @param {SizedNode[]} nodes
 * @returns {Block}
 */
function createFanBlock(nodes) {
  const grid = arrangeGrid(nodes, FAN_SPACING, 1);
  const frame = { id: `#fan ${nodes[0].id}`, x: 0, y: 0, width: grid.width, height: grid.height };
  return { ...grid, frame, entry: frame, exit: frame, segments: [] };
}

/**
 * @param {Box} source
 * @param {Box} target The next member of the chain.
 * @returns {Segment}
 */
function connectChainMembers(source, target) {
  const start = { x: source.x + source.width, y: source.y + source.height / 2 };
  const end = { x: target.x, y: target.y + target.height / 2 };
  const [rightX, leftX] = [start.x + CHAIN_SPACING.padding, end.x - CHAIN_SPACING.padding];
  const gapY = target.y - CHAIN_SPACING.gapY / 2;
  const returnPoints = [
    { x: rightX, y: start.y },
    { x: rightX, y: gapY },
    { x: leftX, y: gapY },
    { x: leftX, y: end.y },
  ];
  const points = source.y === target.y ? [start, end] : [start, ...returnPoints, end];
  return { from: source.id, to: target.id, points, hasArrow: true };
}

/**
 * @param {SizedNode[]} nodes
 * @returns {Block}
 */
function createChainBlock(nodes) {
  const grid = arrangeGrid(nodes, CHAIN_SPACING, MIN_CHAIN_COLUMNS);
  const { members } = grid;
  const segments = members.slice(1).map((member, index) => connectChainMembers(members[index], member));
  return { ...grid, entry: members[0], exit: members[members.length - 1], segments };
}

/**
 * @param {SizedNode} node
 * @returns {Block}
 */
export function createSingleBlock({ id, width, height }) {
  const box = { id, x: 0, y: 0, width, height };
  return { width, height, members: [box], entry: box, exit: box, segments: [] };
}

/**
 * @param {SizedNode[]} nodes In topological order. None is an end of an edge that closes a cycle.
 * @param {Digraph} graph
 * @returns {Block[]} The fans and chains among `nodes`.
 */
export function findGridBlocks(nodes, { upstream, downstream }) {
  const fans = Map.groupBy(nodes, ({ id }) => `${upstream.get(id)?.toSorted()} ${downstream.get(id)}`);
  /** @type {Map<string, SizedNode[]>} */
  const chainsByLastId = new Map();
  for (const node of nodes) {
    const [previousId, ...otherIds] = upstream.get(node.id) ?? [];
    const isOnlyEdge = otherIds.length === 0 && downstream.get(previousId)?.length === 1;
    const chain = (isOnlyEdge && chainsByLastId.get(previousId)) || [];
    if (isOnlyEdge) chainsByLastId.delete(previousId);
    chain.push(node);
    chainsByLastId.set(node.id, chain);
  }
  /** @type {(groups: Map<string, SizedNode[]>) => SizedNode[][]} */
  const listLargeGroups = (groups) => [...groups.values()].filter((group) => group.length >= MIN_GRID_NODES);
  return [...listLargeGroups(fans).map(createFanBlock), ...listLargeGroups(chainsByLastId).map(createChainBlock)];
}
