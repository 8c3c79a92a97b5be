// @ts-check
// A finished run changes only when a rerun adds a try, so its page polls the tries and reuses the other responses.

/** @typedef {{ try: number, finished_at: string | null }} Try */

export class FinishedRunCache {
  /**
   * The run's latest try, if the previous load found it finished.
   * @type {number | null}
   */
  #finishedTry = null;
  /** @type {Map<string, { key: string, value: any }>} */
  #entries = new Map();

  /**
   * Reuses the latest value of `name` if it has the same `parameters`, and was requested after the run was known to have finished.
   * @template Value
   * @param {string} name
   * @param {unknown} parameters
   * @param {() => Promise<Value>} fetchValue
   * @returns {Promise<Value>}
   */
  async fetchValue(name, parameters, fetchValue) {
    if (this.#finishedTry === null) return fetchValue();
    const [key, entry] = [JSON.stringify([this.#finishedTry, parameters]), this.#entries.get(name)];
    const value = entry?.key === key ? entry.value : await fetchValue();
    this.#entries.set(name, { key, value });
    return value;
  }

  /**
   * Calls `fetchData` a second time if a rerun has outdated the values that its first call may have reused.
   * @template {{ tries: Try[] }} Data
   * @param {() => Promise<Data>} fetchData
   * @returns {Promise<Data>}
   */
  async loadData(fetchData) {
    const assumedTry = this.#finishedTry;
    const data = await fetchData();
    const latestTry = data.tries.at(-1);
    this.#finishedTry = latestTry?.finished_at ? latestTry.try : null;
    return assumedTry === null || assumedTry === this.#finishedTry ? data : this.loadData(fetchData);
  }
}
