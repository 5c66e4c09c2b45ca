// Builds elements. All text enters the page through here, and only ever as text.

// Controls, and the invisible characters that reorder or hide what stands around them.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const SPOKEN = new Set(["title", "alt", "aria-label", "aria-description", "placeholder"]);

export function harmless(text) {
  const code = (char) => char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return String(text)
    .replaceAll("\r\n", "\n")
    .replace(UNSEEN, (char) => `‹U+${code(char)}›`);
}

/** `h("a.quiet", {href}, ...children)`. Attributes may be left out; `on…` ones are listeners. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (tag === "button") element.type = "button";
  if (rest[0]?.constructor === Object) set(element, rest.shift());
  return fill(element, rest);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(set(element, attributes), children);
}

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    const isFlag = typeof value === "boolean" && !name.startsWith("aria-");
    if (name.startsWith("on")) value && element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value == null || (isFlag && !value)) element.removeAttribute(name);
    else element.setAttribute(name, isFlag ? "" : SPOKEN.has(name) ? harmless(value) : value);
  }
  return element;
}

/** Replaces the children. `null`, `false` and empty text stand for none. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    element.append(child instanceof Node ? child : harmless(child));
  }
  return element;
}

const drawn = new WeakMap();

/** Shows `items`, and leaves alone those that have not changed, with their focus and input. */
export function sync(parent, items, keyOf, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  let refocus;
  for (const item of items) {
    const [key, mark] = [keyOf(item), JSON.stringify(item)];
    const old = before.get(key);
    after.set(key, old?.mark === mark ? old : { mark, element: draw(item) });
    if (old && old.mark !== mark && old.element.contains(document.activeElement)) refocus = key;
  }
  for (const [key, old] of before) if (after.get(key) !== old) old.element.remove();
  let next = parent.firstChild;
  for (const { element } of after.values()) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  drawn.set(parent, after);
  const fresh = after.get(refocus)?.element;
  (fresh?.matches("a, button") ? fresh : fresh?.querySelector("a, button"))?.focus();
}

/** Redraws an element only when `state` has changed. */
export function redraw(element, state, draw) {
  const mark = JSON.stringify(state);
  if (drawn.get(element) === mark) return;
  drawn.set(element, mark);
  const hadFocus = element.contains(document.activeElement);
  fill(element, draw(state));
  if (hadFocus) element.querySelector("a, button")?.focus();
}

let ids = 0;
export const newId = () => `e${++ids}`;
