// @ts-check
// Text styles of ANSI SGR (Select Graphic Rendition) sequences, and their CSS.

/**
 * A colour is 0xRRGGBB.
 * @typedef {object} TextStyle
 * @property {number} foreground
 * @property {number} background
 * @property {number} flags A union of the flag constants.
 */

/** The colours of `.log-screen`, which are the same in both colour schemes. */
const [DEFAULT_FOREGROUND, DEFAULT_BACKGROUND] = [0xd9dde7, 0x11141b];
const [BLACK, WHITE] = [0x000000, 0xffffff];

/** @type {TextStyle} */
export const DEFAULT_STYLE = { foreground: DEFAULT_FOREGROUND, background: DEFAULT_BACKGROUND, flags: 0 };

const [BOLD, DIM, ITALIC, UNDERLINE, INVERSE, STRIKETHROUGH] = [1, 2, 4, 8, 16, 32];
/** @type {Record<number, number>} */
const FLAGS_SET_BY_CODE = { 1: BOLD, 2: DIM, 3: ITALIC, 4: UNDERLINE, 7: INVERSE, 9: STRIKETHROUGH };
/** @type {Record<number, number>} */
const FLAGS_CLEARED_BY_CODE = { 22: BOLD | DIM, 23: ITALIC, 24: UNDERLINE, 27: INVERSE, 29: STRIKETHROUGH };

/** Black, red, green, yellow, blue, magenta, cyan and white, and then their bright variants. */
const BASIC_COLORS = [
  0x20242f, 0xf26d6d, 0x4cc38a, 0xe5c05c, 0x6cb2ff, 0xd08cf0, 0x56c7d6, 0xd9dde7, 0x8790a3, 0xff9696, 0x7ee2ad,
  0xf7dc8a, 0x9ccbff, 0xe5b3fa, 0x8ee3ee, 0xffffff,
];

/** The contrast ratio that WCAG level AA requires of text. */
const MIN_CONTRAST_RATIO = 4.5;

/** @type {(color: number) => number[]} */
const splitChannels = (color) => [color >> 16, (color >> 8) & 255, color & 255];

/** @type {(channels: number[]) => number} */
const joinChannels = ([red, green, blue]) => (red << 16) | (green << 8) | blue;

/**
 * @param {number} index An index into xterm's 256 colours: the basic colours, a cube of 6 × 6 × 6, and 24 greys.
 * @returns {number}
 */
function getIndexedColor(index) {
  if (index < 16) return BASIC_COLORS[index];
  if (index >= 232) return 0x010101 * (8 + 10 * (index - 232));
  const levels = [36, 6, 1].map((divisor) => Math.floor((index - 16) / divisor) % 6);
  return joinChannels(levels.map((level) => level && 55 + 40 * level));
}

/**
 * @param {number[]} values The values after code 38, 48 or 58. Those of the colour are removed.
 * @returns {number | undefined} The colour, unless it is malformed.
 */
function takeExtendedColor(values) {
  const mode = values.shift();
  const components = values.splice(0, mode === 2 ? 3 : 1);
  if (!components.every((component) => component <= 255)) return undefined;
  if (mode === 5 && components.length === 1) return getIndexedColor(components[0]);
  return mode === 2 && components.length === 3 ? joinChannels(components) : undefined;
}

/**
 * @param {string} parameter A parameter that may have subparameters, such as `38:2::255:0:0`.
 * @returns {number[]} The equivalent parameters.
 */
function expandParameter(parameter) {
  const [code, ...values] = parameter.split(":").map(Number);
  if (values.length === 0) return [code];
  if (code === 4) return [values[0] === 0 ? 24 : 4];
  if (values[0] === 5 && values.length === 2) return [code, ...values];
  // A colour space may precede the channels.
  return values[0] === 2 && values.length >= 4 ? [code, 2, ...values.slice(-3)] : [];
}

/**
 * @param {TextStyle} style
 * @param {string} parameters The text between `ESC [` and `m`.
 * @returns {TextStyle}
 */
export function applySgr(style, parameters) {
  let { foreground, background, flags } = style;
  const codes = parameters.split(";").flatMap(expandParameter);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    if (code === 0) ({ foreground, background, flags } = DEFAULT_STYLE);
    else if (code >= 30 && code <= 37) foreground = BASIC_COLORS[code - 30];
    else if (code >= 90 && code <= 97) foreground = BASIC_COLORS[code - 90 + 8];
    else if (code === 38) foreground = takeExtendedColor(codes) ?? foreground;
    else if (code === 39) foreground = DEFAULT_FOREGROUND;
    else if (code >= 40 && code <= 47) background = BASIC_COLORS[code - 40];
    else if (code >= 100 && code <= 107) background = BASIC_COLORS[code - 100 + 8];
    else if (code === 48) background = takeExtendedColor(codes) ?? background;
    else if (code === 49) background = DEFAULT_BACKGROUND;
    else if (code === 58) takeExtendedColor(codes);
    else flags = (flags | (FLAGS_SET_BY_CODE[code] ?? 0)) & ~(FLAGS_CLEARED_BY_CODE[code] ?? 0);
  }
  return { foreground, background, flags };
}

/**
 * @param {number} color
 * @returns {number} WCAG's relative luminance.
 */
function computeLuminance(color) {
  const [red, green, blue] = splitChannels(color)
    .map((channel) => channel / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

/** @type {(color: number, otherColor: number) => number} */
function computeContrastRatio(color, otherColor) {
  const ratio = (computeLuminance(color) + 0.05) / (computeLuminance(otherColor) + 0.05);
  return Math.max(ratio, 1 / ratio);
}

/** @type {(color: number, target: number, fraction: number) => number} */
function mixColors(color, target, fraction) {
  const targetChannels = splitChannels(target);
  return joinChannels(
    splitChannels(color).map((channel, index) => Math.round(channel + (targetChannels[index] - channel) * fraction)),
  );
}

/**
 * @param {number} foreground
 * @param {number} background
 * @returns {number} `foreground`, lightened or darkened until it is readable on `background`.
 */
function ensureContrast(foreground, background) {
  // One of white and black has a ratio of at least 4.58 with any colour.
  const target = computeContrastRatio(WHITE, background) > computeContrastRatio(BLACK, background) ? WHITE : BLACK;
  for (let fraction = 0; fraction < 1; fraction += 1 / 16) {
    const color = mixColors(foreground, target, fraction);
    if (computeContrastRatio(color, background) >= MIN_CONTRAST_RATIO) return color;
  }
  return target;
}

/** @type {(color: number) => string} */
const formatColor = (color) => `#${color.toString(16).padStart(6, "0")}`;

/**
 * @param {TextStyle} style
 * @returns {string} CSS declarations for what differs from the default style.
 */
export function formatStyle({ foreground, background, flags }) {
  const [textColor, fillColor] = flags & INVERSE ? [background, foreground] : [foreground, background];
  const color = ensureContrast(flags & DIM ? mixColors(textColor, fillColor, 0.35) : textColor, fillColor);
  const lines = [flags & UNDERLINE && "underline", flags & STRIKETHROUGH && "line-through"].filter(Boolean);
  const declarations = [
    color !== DEFAULT_FOREGROUND && `color: ${formatColor(color)}`,
    fillColor !== DEFAULT_BACKGROUND && `background: ${formatColor(fillColor)}`,
    flags & BOLD && "font-weight: bold",
    flags & ITALIC && "font-style: italic",
    lines.length && `text-decoration: ${lines.join(" ")}`,
  ];
  return declarations.filter(Boolean).join("; ");
}
