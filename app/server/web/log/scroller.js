// @ts-check
// Scrolls through any number of rows of equal height, and keeps only those near the viewport in the document.

import { h } from "../dom.js";

/** The height of `.log-row`, in pixels. */
const ROW_HEIGHT = 20;
/** Browsers limit an element's height to about 17 million pixels, and less when zoomed. Taller content is scaled to this height. */
const MAX_CONTENT_HEIGHT = 8_000_000;
/** A wheel, a key or a touch scrolls by less than this, and is never scaled. Dragging the scrollbar of scaled content exceeds it. */
const MAX_STEP_HEIGHT = 5_000;
/** The content is not scaled this close to either end, so that a gesture reaches the end of the scrollbar and of the rows together. */
const UNSCALED_MARGIN_HEIGHT = 100_000;
/** The rows that are drawn beyond each edge of the viewport, because the browser scrolls before it runs scripts. */
const OVERSCAN_ROWS = 20;
/** While text is selected, rows that leave the viewport are retained up to this count, so that they can be copied. */
const MAX_RETAINED_ROWS = 2_000;

/**
 * @template Row
 * @typedef {object} RowSource
 * @property {(firstIndex: number, endIndex: number) => Row[]} listRows A row is drawn again only if its JSON has changed.
 * @property {(row: Row) => Element} renderRow
 */

/** @template Row */
export class VirtualScroller {
  /** Whether the viewport moves to the end when rows are added. */
  isFollowing = true;

  #viewport;
  #source;
  #rowContainer = h("div.log-rows");
  #content = h("div.log-content", this.#rowContainer);
  /** @type {Map<string, Element>} */
  #elementsByKey = new Map();
  #rowCount = 0;
  #drawnRange = [0, 0];
  /** The distance from the first row to the top of the viewport. It equals `scrollTop` unless the content is scaled. */
  #position = 0;
  #lastScrollTop = 0;

  /**
   * @param {HTMLElement} viewport
   * @param {RowSource<Row>} source
   */
  constructor(viewport, source) {
    this.#viewport = viewport;
    this.#source = source;
    viewport.append(this.#content);
    viewport.addEventListener("scroll", () => this.#readScrollTop() && this.#drawRows());
    viewport.addEventListener("scrollend", () => this.#getScale() > 1 && this.setRowCount(this.#rowCount));
  }

  /** @returns {number} */
  getTopRowIndex() {
    return Math.floor(this.#position / ROW_HEIGHT);
  }

  /**
   * Also draws the rows that have changed.
   * @param {number} rowCount
   */
  setRowCount(rowCount) {
    // The user may have scrolled since the last scroll event.
    this.#readScrollTop();
    this.#rowCount = rowCount;
    this.#content.style.height = `${Math.min(rowCount * ROW_HEIGHT, MAX_CONTENT_HEIGHT)}px`;
    this.#setPosition(this.isFollowing ? Infinity : this.#position);
  }

  /**
   * @param {number} rowIndex
   * @param {number} alignment The fraction of the viewport's height that is to be above the row.
   */
  scrollToRow(rowIndex, alignment = 0) {
    this.isFollowing = false;
    this.#setPosition(rowIndex * ROW_HEIGHT - Math.round(alignment * this.#viewport.clientHeight));
  }

  followEnd() {
    this.isFollowing = true;
    this.#setPosition(Infinity);
  }

  /** @returns {number} */
  #getMaxPosition() {
    return Math.max(0, this.#rowCount * ROW_HEIGHT - this.#viewport.clientHeight);
  }

  /** @returns {number} */
  #getMaxScrollTop() {
    return Math.min(this.#getMaxPosition(), MAX_CONTENT_HEIGHT - this.#viewport.clientHeight);
  }

  /** @returns {number} */
  #getScale() {
    return this.#getMaxPosition() / this.#getMaxScrollTop() || 1;
  }

  /** @returns {boolean} Whether the viewport has moved. */
  #readScrollTop() {
    const { scrollTop } = this.#viewport;
    const distance = scrollTop - this.#lastScrollTop;
    if (distance === 0) return false;
    this.#lastScrollTop = scrollTop;
    // At a fractional zoom level, `scrollTop` stops short of its maximum.
    this.isFollowing = scrollTop >= this.#getMaxScrollTop() - 2;
    const isStep = Math.abs(distance) < MAX_STEP_HEIGHT && scrollTop > 0 && !this.isFollowing;
    const position = isStep ? this.#position + distance : scrollTop * this.#getScale();
    this.#position = Math.max(0, Math.min(position, this.#getMaxPosition()));
    return true;
  }

  /** @param {number} position */
  #setPosition(position) {
    const maxPosition = this.#getMaxPosition();
    this.#position = Math.max(0, Math.min(position, maxPosition));
    const minScrollTop = Math.min(this.#position, UNSCALED_MARGIN_HEIGHT);
    const maxScrollTop = this.#getMaxScrollTop() - Math.min(maxPosition - this.#position, UNSCALED_MARGIN_HEIGHT);
    const scrollTop = Math.min(Math.max(this.#position / this.#getScale(), minScrollTop), maxScrollTop);
    // An assignment would interrupt a smooth scroll, even if the value is the same.
    if (Math.abs(this.#viewport.scrollTop - scrollTop) >= 1) this.#viewport.scrollTop = scrollTop;
    this.#lastScrollTop = this.#viewport.scrollTop;
    this.#drawRows();
  }

  /** @returns {number[]} The first index and the end index of the rows to draw. */
  #chooseRange() {
    const bottomRowIndex = Math.ceil((this.#position + this.#viewport.clientHeight) / ROW_HEIGHT);
    const range = [Math.max(0, this.getTopRowIndex() - OVERSCAN_ROWS), bottomRowIndex + OVERSCAN_ROWS];
    const union = [Math.min(range[0], this.#drawnRange[0]), Math.max(range[1], this.#drawnRange[1])];
    const selection = getSelection();
    const hasSelection = selection?.isCollapsed === false && this.#rowContainer.contains(selection.anchorNode);
    return hasSelection && union[1] - union[0] <= MAX_RETAINED_ROWS ? union : range;
  }

  /** Never moves the element of an unchanged row, because that would clear a selection in it. */
  #drawRows() {
    this.#drawnRange = this.#chooseRange();
    const [firstIndex, endIndex] = this.#drawnRange;
    const oldElementsByKey = this.#elementsByKey;
    this.#elementsByKey = new Map();
    for (const row of this.#source.listRows(firstIndex, endIndex)) {
      const key = JSON.stringify(row);
      this.#elementsByKey.set(key, oldElementsByKey.get(key) ?? this.#source.renderRow(row));
      oldElementsByKey.delete(key);
    }
    for (const element of oldElementsByKey.values()) element.remove();
    let nextElement = this.#rowContainer.firstElementChild;
    for (const element of this.#elementsByKey.values()) {
      if (element === nextElement) nextElement = element.nextElementSibling;
      else this.#rowContainer.insertBefore(element, nextElement);
    }
    this.#rowContainer.style.top = `${Math.round(this.#lastScrollTop - this.#position + firstIndex * ROW_HEIGHT)}px`;
  }
}
