// Elements are built, never parsed from a string, so whatever a user wrote stays text.

const SVG_TAGS = new Set(["svg", "path", "rect", "text"]);
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown", "onpointerdown", "onpointermove", "onpointerleave", "onblur"];

/** `h("td.number", { title }, children)`. The attributes may be left out. `svg:a` is a link in a drawing. */
export function h(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const tag = name.replace("svg:", "");
  const isDrawn = tag !== name || SVG_TAGS.has(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (EVENTS.includes(key)) element[key] = value;
    else if (key === "style") element.style.cssText = value;
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Makes `parent` hold these children, and keeps its nodes where it can, so that focus, scrolling and selection last. */
export function patch(parent, ...children) {
  const fresh = present(children);
  fresh.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old instanceof Element) patchElement(old, child);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const event of EVENTS) old[event] = fresh[event];
  const value = fresh.value;
  // Such an element's content is its owner's to change, as a chart's tooltip is.
  if (!old.hasAttribute("data-own")) patch(old, [...fresh.childNodes]);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}
