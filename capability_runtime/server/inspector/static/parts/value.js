// Shows any JSON value. What is long or deep is drawn only when it is opened.

import { fill, h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { isNumber, isObject, pretty } from "../core/json.js";
import { button, copyButton, paged } from "./widgets.js";

const RASTER = /^data:image\/(png|jpeg|gif|webp);base64,/;
const CHARS = 2000;
const OPEN_ROWS = 60;

/** Never an address, which the browser would fetch, nor SVG, which is a document. */
export function picture(url, alt = "Picture") {
  if (!RASTER.test(url)) return h(".quiet", `A picture that is not shown: ${url.slice(0, 200)}`);
  const image = h("img.picture", { src: url, alt });
  const zoom = h("button.zoom", { title: "Enlarge", onclick: () => enlarge(url, alt) }, image);
  image.addEventListener("error", () => zoom.replaceWith(h(".quiet", "A damaged picture")));
  return zoom;
}

function enlarge(src, alt) {
  const closing = { onclick: () => box.close(), onclose: () => box.remove() };
  const box = h("dialog.lightbox", { "aria-label": alt, ...closing }, h("img", { src, alt }));
  document.body.appendChild(box).showModal();
}

export function longText(text, limit = CHARS) {
  const element = h("span.text");
  const show = (chars) => {
    const rest = text.length - chars;
    const more = () => show(chars + 100_000);
    const label = `… ${count(rest)} more characters`;
    return fill(element, text.slice(0, chars), rest > 0 && button(label, more, { look: "link" }));
  };
  return show(limit);
}

export function valueBox(value) {
  const text = () => (typeof value === "string" ? value : pretty(value));
  const budget = { rows: OPEN_ROWS };
  const body = entriesOf(value)?.length ? members(value, budget) : leaf(value);
  const look = typeof value === "string" ? ".value.prose" : ".value";
  return h(look, copyButton("Copy the value", text), body);
}

function entriesOf(value) {
  return Array.isArray(value) || isObject(value) ? Object.entries(value) : null;
}

function members(value, budget) {
  const entries = entriesOf(value);
  budget.rows -= Math.min(entries.length, 100);
  return paged(entries, ([key, inner]) => member(key, inner, budget));
}

function member(key, value, budget) {
  const size = entriesOf(value)?.length;
  if (!size) return h(".member", h("span.key", key), leaf(value));
  const note = Array.isArray(value) ? plural(size, "item") : plural(size, "field");
  const inside = h(".members");
  const open = size <= budget.rows;
  if (open) fill(inside, members(value, budget));
  const ontoggle = () => inside.firstChild || fill(inside, members(value, { rows: OPEN_ROWS }));
  const summary = h("summary", h("span.key", key), h("span.quiet", note));
  return h("details", { open, ontoggle }, summary, inside);
}

function leaf(value) {
  if (typeof value !== "string") {
    return h(isNumber(value) ? "span.number" : "span.word", JSON.stringify(value ?? null));
  }
  return RASTER.test(value) ? picture(value) : h("span.string", longText(value));
}
