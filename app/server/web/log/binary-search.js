// @ts-check

/**
 * @param {number[]} sortedValues
 * @param {number} limit
 * @returns {number} The number of values that are less than `limit`.
 */
export function countValuesBelow(sortedValues, limit) {
  let [low, high] = [0, sortedValues.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sortedValues[middle] < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}
