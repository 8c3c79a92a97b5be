// @ts-check
// Zooms and pans an SVG element. It is a scroll container, so the browser itself pans by wheel, touch and arrow keys.

import { h } from "../dom.js";

/** @import { Box, Point } from "./layout.js" */

/** A graph that fits only at a lower zoom can still be fitted. */
const MIN_ZOOM = 0.25;
const MAX_ZOOM = 2;
/** Names are about 10 px high at this zoom. */
const MIN_LEGIBLE_ZOOM = 0.8;
export const ZOOM_STEP = 1.25;
/** One notch of a mouse wheel zooms by about one step, and a pinch on a trackpad by less. */
const WHEEL_DELTA_PER_STEP = 25;
/** A shorter movement of the mouse is a click. */
const MIN_DRAG_PIXELS = 4;
/** The pixels that a scroll of 6,000 pixels per second moves in one frame. */
const NEARBY_MARGIN = 100;

/**
 * @param {TouchList} touches
 * @returns {{ distance: number, centre: Point } | undefined}
 */
function measurePinch(touches) {
  if (touches.length !== 2) return undefined;
  const [first, second] = touches;
  return {
    distance: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY),
    centre: { x: (first.clientX + second.clientX) / 2, y: (first.clientY + second.clientY) / 2 },
  };
}

export class Viewport {
  /** @type {HTMLElement} */
  element;
  /** @type {SVGElement} */
  #content = h("svg");
  #contentSize = { width: 1, height: 1 };
  #zoom = 1;
  #scrollPosition = { left: 0, top: 0 };

  #onMove;

  /**
   * @param {string} label
   * @param {() => void} onMove Called after each change of the visible area.
   */
  constructor(label, onMove) {
    this.#onMove = onMove;
    this.element = h("div.graph-viewport", { "data-pannable": true, tabindex: 0, role: "group", "aria-label": label });
    this.element.addEventListener("scroll", () => this.#handleMove());
    new ResizeObserver(onMove).observe(this.element);
    this.#handleZoomInput();
    this.#handleMouseDrags();
  }

  /**
   * Fits `content` if it stays legible.
   * @param {SVGElement} content
   * @param {{ width: number, height: number }} size
   */
  setContent(content, size) {
    [this.#content, this.#contentSize] = [content, size];
    this.element.style.setProperty("--content-height", `${size.height}px`);
    // The viewport is measured while it is empty, so that the content is laid out only once.
    this.element.replaceChildren();
    this.#applyZoom(Math.max(MIN_LEGIBLE_ZOOM, this.#computeFitZoom()));
    this.element.append(content);
  }

  fitContent() {
    this.#applyZoom(this.#computeFitZoom());
    this.#handleMove();
  }

  /**
   * @param {number} factor
   * @param {Point} [anchor] The point of the window that stays in place. By default, the centre of the viewport.
   */
  scaleZoom(factor, anchor = this.#getCentre()) {
    const bounds = this.#content.getBoundingClientRect();
    const point = { x: (anchor.x - bounds.x) / this.#zoom, y: (anchor.y - bounds.y) / this.#zoom };
    const minZoom = Math.min(MIN_ZOOM, this.#computeFitZoom());
    this.#applyZoom(Math.min(MAX_ZOOM, Math.max(minZoom, this.#zoom * factor)));
    this.#scrollPointTo(point, anchor);
  }

  /**
   * Centres `box`, unless it is already visible and legible.
   * @param {Box} box
   */
  revealBox({ x, y, width, height }) {
    const wasLegible = this.#zoom >= MIN_LEGIBLE_ZOOM;
    if (!wasLegible) this.#applyZoom(MIN_LEGIBLE_ZOOM);
    const point = { x: x + width / 2, y: y + height / 2 };
    const [position, centre] = [this.#toWindowPoint(point), this.#getCentre()];
    const isVisible =
      2 * Math.abs(position.x - centre.x) + width * this.#zoom <= this.element.clientWidth &&
      2 * Math.abs(position.y - centre.y) + height * this.#zoom <= this.element.clientHeight;
    if (!wasLegible || !isVisible) this.#scrollPointTo(point, centre);
  }

  /** A browser resets the scroll position of an element that moves to another parent. */
  restoreScrollPosition() {
    this.element.scrollTo(this.#scrollPosition);
  }

  /** @returns {Omit<Box, "id">} The visible part of the content, with a margin that covers a scroll until it is handled. */
  getNearbyArea() {
    const [origin, centre] = [this.#toWindowPoint({ x: 0, y: 0 }), this.#getCentre()];
    const [width, height] = [this.element.clientWidth, this.element.clientHeight].map(
      (size) => (size + 2 * NEARBY_MARGIN) / this.#zoom,
    );
    const [x, y] = [(centre.x - origin.x) / this.#zoom - width / 2, (centre.y - origin.y) / this.#zoom - height / 2];
    return { x, y, width, height };
  }

  #handleMove() {
    this.#scrollPosition = { left: this.element.scrollLeft, top: this.element.scrollTop };
    this.#onMove();
  }

  #computeFitZoom() {
    const { width, height } = this.element.getBoundingClientRect();
    return Math.min(1, width / this.#contentSize.width, height / this.#contentSize.height);
  }

  /** @param {number} zoom */
  #applyZoom(zoom) {
    this.#zoom = zoom;
    this.#content.setAttribute("width", `${Math.floor(this.#contentSize.width * zoom)}`);
    this.#content.setAttribute("height", `${Math.floor(this.#contentSize.height * zoom)}`);
  }

  #getCentre() {
    const { x, y } = this.element.getBoundingClientRect();
    return { x: x + this.element.clientWidth / 2, y: y + this.element.clientHeight / 2 };
  }

  /** @param {Point} point A point of the content. */
  #toWindowPoint(point) {
    const { x, y } = this.#content.getBoundingClientRect();
    return { x: x + point.x * this.#zoom, y: y + point.y * this.#zoom };
  }

  /**
   * @param {Point} point A point of the content.
   * @param {Point} target A point of the window.
   */
  #scrollPointTo(point, target) {
    const { x, y } = this.#toWindowPoint(point);
    this.element.scrollBy(x - target.x, y - target.y);
    this.#handleMove();
  }

  #handleZoomInput() {
    /** @type {Record<string, () => void>} */
    const keyActions = {
      "+": () => this.scaleZoom(ZOOM_STEP),
      "=": () => this.scaleZoom(ZOOM_STEP),
      "-": () => this.scaleZoom(1 / ZOOM_STEP),
      0: () => this.fitContent(),
    };
    this.element.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
      if (!ctrlKey && !metaKey) keyActions[key]?.();
    });

    this.element.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const stepCount = Math.max(-1, Math.min(1, -event.deltaY / WHEEL_DELTA_PER_STEP));
      this.scaleZoom(ZOOM_STEP ** stepCount, event);
    });

    /** @type {ReturnType<typeof measurePinch>} */
    let previousPinch;
    this.element.addEventListener("touchstart", ({ touches }) => {
      previousPinch = measurePinch(touches);
    });
    this.element.addEventListener("touchmove", (event) => {
      const pinch = measurePinch(event.touches);
      if (pinch && previousPinch?.distance) {
        if (event.cancelable) event.preventDefault();
        this.scaleZoom(pinch.distance / previousPinch.distance, pinch.centre);
      }
      previousPinch = pinch;
    });
  }

  #handleMouseDrags() {
    const { element } = this;
    /** @type {(Point & { left: number, top: number }) | undefined} */
    let start;
    element.addEventListener("pointerdown", ({ pointerType, button, x, y }) => {
      const bounds = element.getBoundingClientRect();
      const isOnScrollbar = x > bounds.x + element.clientWidth || y > bounds.y + element.clientHeight;
      const isDrag = pointerType === "mouse" && button === 0 && !isOnScrollbar;
      start = isDrag ? { x, y, left: element.scrollLeft, top: element.scrollTop } : undefined;
    });
    element.addEventListener("pointermove", ({ pointerId, buttons, x, y }) => {
      if (buttons !== 1) start = undefined;
      if (!start) return;
      // With the capture, the click that ends the drag targets the viewport instead of a node.
      if (Math.hypot(x - start.x, y - start.y) >= MIN_DRAG_PIXELS) element.setPointerCapture(pointerId);
      if (element.hasPointerCapture(pointerId)) element.scrollTo(start.left + start.x - x, start.top + start.y - y);
    });
    element.addEventListener("dragstart", (event) => event.preventDefault());
  }
}
