// Form fields made from a JSON Schema. Each is `{element, read}`, and `read` gives `undefined`
// for an optional field that was left empty. The server has the last word on what fits.

import { fill, h, newId, set } from "../core/dom.js";
import { isNumber, isObject, parse, pretty, same } from "../core/json.js";
import { button, chooser, iconButton, toast } from "./widgets.js";

const MAX_DEPTH = 6;
const MAX_ROWS = 50;

/** A whole value, with a switch between fields and JSON. */
export function editor(schema, value, label) {
  const root = schema ?? {};
  const place = { root, label, required: true, depth: 0 };
  const holder = h("");
  const modes = chooser(`How to enter ${label}`, (mode) => {
    try {
      show(mode, field.read());
    } catch (error) {
      toast(error.message, "failed");
    }
  });
  let field;
  function show(mode, given) {
    field = mode === "json" ? labelled(jsonField, {}, given, place) : fieldFor(root, given, place);
    fill(holder, field.element);
    modes.show(
      [
        ["form", "Form"],
        ["json", "JSON"],
      ],
      mode,
    );
  }
  show("form", value);
  const isNested = [objectField, listField].includes(builderFor(resolved(root, root), value, 0));
  return { element: h(".editor", isNested && modes.element, holder), read: () => field.read() };
}

export function fieldFor(given, value, place) {
  const schema = resolved(given, place.root);
  const shown = value === undefined ? schema.default : value;
  return labelled(builderFor(schema, shown, place.depth), schema, shown, place);
}

/** Follows a local `$ref`, and makes "this or null" into this, marked `nullable`. */
function resolved(schema, root, hops = 0) {
  if (!isObject(schema) || hops > MAX_DEPTH) return {};
  const { $ref, anyOf, ...rest } = schema;
  if (typeof $ref === "string") {
    const target = $ref
      .split("/")
      .slice(1)
      .reduce((at, key) => at?.[key], root);
    return { ...resolved(target, root, hops + 1), ...rest };
  }
  const options = anyOf ?? (Array.isArray(rest.type) && rest.type.map((type) => ({ type })));
  if (!options) return schema;
  const real = options.filter((it) => it.type !== "null");
  const only = real.length === 1 ? resolved(real[0], root, hops + 1) : {};
  return { ...only, ...rest, type: only.type, nullable: real.length < options.length };
}

/** JSON serves wherever no simpler field could hold the value as it is. */
function builderFor(schema, value, depth) {
  const fits = (test) => value === undefined || (value === null && schema.nullable) || test(value);
  const { type, properties, items } = schema;
  if (schema.enum && fits(() => schema.enum.some((it) => same(it, value)))) return choiceField;
  if (type === "boolean" && fits((it) => typeof it === "boolean")) return choiceField;
  if (type === "string" && fits((it) => typeof it === "string")) return textField;
  if ((type === "integer" || type === "number") && fits(isNumber)) return numberField;
  if (depth >= MAX_DEPTH || (schema.nullable && value == null)) return jsonField;
  if (isObject(properties) && fits(isObject)) return objectField;
  const isShort = (it) => Array.isArray(it) && it.length <= MAX_ROWS;
  return type === "array" && isObject(items) && fits(isShort) ? listField : jsonField;
}

function labelled(build, schema, value, place) {
  const { element, read } = build(schema, value, place);
  const optional = !place.required && h("span.optional", { "aria-hidden": true }, "optional");
  const hint = schema.description && h("small", { id: newId() }, schema.description);
  const readOrNull = () => {
    const got = read();
    const isNull = schema.nullable && (place.required || value !== undefined);
    return got === undefined && isNull ? null : got;
  };
  if (build === objectField || build === listField) {
    const legend = h("legend", place.label, optional);
    return { element: h("fieldset", legend, hint, element), read: readOrNull };
  }
  set(element, { id: newId(), "aria-describedby": hint?.id, "aria-required": place.required });
  const label = h(".label", h("label", { for: element.id }, place.label), optional);
  return { element: h(".field", label, element, hint), read: readOrNull };
}

function choiceField(schema, value, { required }) {
  const options = schema.enum ?? [true, false];
  const name = (it) =>
    typeof it === "string" ? it : ({ true: "Yes", false: "No" }[it] ?? JSON.stringify(it));
  const element = h(
    "select",
    h("option", required ? "Choose…" : "Not set"),
    options.map((it) => h("option", name(it))),
  );
  element.selectedIndex = options.findIndex((it) => same(it, value)) + 1;
  return { element, read: () => options[element.selectedIndex - 1] };
}

function textField(schema, value, { required }) {
  const element = h("textarea", { rows: 1 });
  element.value = value ?? "";
  const atFirst = element.value; // a textarea changes line ends
  const blank = (required && !schema.nullable) || (value && !schema.nullable) ? "" : undefined;
  const read = () => (element.value === atFirst && value != null ? value : element.value || blank);
  return { element, read };
}

function numberField(schema, value, { label }) {
  const element = h("input", { inputmode: schema.type === "integer" ? "numeric" : "decimal" });
  element.value = value == null ? "" : JSON.stringify(value);
  function read() {
    const text = element.value.trim();
    if (!text) return undefined;
    if (/^-?[1-9]\d*$/.test(text)) return parse(text);
    if (Number.isFinite(Number(text))) return Number(text);
    element.focus();
    throw new Error(`${label}: “${text}” is not a number.`);
  }
  return { element, read };
}

function jsonField(_, value, { label }) {
  const element = h("textarea.code", { rows: 3, spellcheck: "false", placeholder: "JSON" });
  element.value = value === undefined ? "" : pretty(value);
  function read() {
    try {
      return element.value.trim() ? parse(element.value) : undefined;
    } catch (error) {
      element.focus();
      throw new Error(`${label} is not JSON (text needs double quotes): ${error.message}`);
    }
  }
  return { element, read };
}

function objectField(schema, value, place) {
  const given = new Map(Object.entries(value ?? {}));
  const fields = Object.entries(schema.properties).map(([label, inner]) => {
    const required = schema.required?.includes(label) ?? false;
    const at = { ...place, label, required, depth: place.depth + 1 };
    return [label, fieldFor(inner, given.get(label), at)];
  });
  const atFirst = fields.map(([, field]) => field.read());
  function read() {
    const now = fields.map(([, field]) => field.read());
    if (!place.required && value == null && same(now, atFirst)) return undefined;
    const all = new Map([...given, ...fields.map(([name], n) => [name, now[n]])]);
    return Object.fromEntries([...all].filter(([, it]) => it !== undefined));
  }
  const body = fields.length ? fields.map(([, it]) => it.element) : h("small", "It has no fields.");
  return { element: h(".fields", body), read };
}

function listField(schema, value, place) {
  const rows = new Set();
  const adder = button(`Add to ${place.label}`, () => focusIn(add()), { icon: "plus" });
  const element = h(".fields", adder);
  const focusIn = (row) => row.querySelector("input, textarea, select, button").focus();
  let made = 0;
  function add(item) {
    const label = `${place.label} ${++made}`;
    const at = { ...place, label, required: true, depth: place.depth + 1 };
    const field = fieldFor(schema.items, item, at);
    const drop = iconButton("close", `Remove ${label}`, () => {
      rows.delete(field);
      row.remove();
      adder.focus();
    });
    const row = h(".list-row", field.element, drop);
    rows.add(field);
    return element.insertBefore(row, adder);
  }
  for (const item of value ?? []) add(item);
  function read() {
    const items = [...rows].map((it) => it.read()).filter((it) => it !== undefined);
    return items.length || place.required || value != null ? items : undefined;
  }
  return { element, read };
}

export function optionalText(label, description) {
  return fieldFor({ type: "string", description }, undefined, { label, required: false, depth: 0 });
}

export function budgetField() {
  const [whole, amount] = [{ type: "integer" }, { type: "number" }];
  const properties = { tokens: whole, cost: amount, model_calls: whole, seconds: amount };
  const field = fieldFor({ properties }, undefined, { label: "Budget", required: false, depth: 0 });
  field.element.classList.add("columns");
  return field;
}
