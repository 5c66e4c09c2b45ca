// Messages in OpenAI's chat shape. A session's file may come from any program, so trust no shape.

import { h } from "../core/dom.js";
import { isObject, unpacked } from "../core/json.js";
import { icon } from "./icons.js";
import { longText, picture, valueBox } from "./value.js";

const ROLES = new Map([
  ["system", ["System", "system"]],
  ["user", ["User", "user"]],
  ["assistant", ["Assistant", "agent"]],
  ["tool", ["Tool result", "function"]],
  ["summary", ["Summary of the above", "collapse"]],
]);

/** `aside` stands at the end of its heading, and `extra` after its content. */
export function message(said, { aside, extra } = {}) {
  const role = ROLES.has(said.role) ? said.role : "system";
  const [name, mark] = ROLES.get(role);
  const reasoning = [said.reasoning_content, said.reasoning].find((it) => it?.trim?.());
  return h(
    `article.message.from-${role}`,
    h("header", icon(mark), h("b", role === said.role ? name : String(said.role)), aside),
    reasoning && h("details.reasoning", h("summary", "Reasoning"), longText(reasoning)),
    content(said.content ?? said.refusal, role),
    Array.isArray(said.tool_calls) && said.tool_calls.map(toolCall),
    extra,
  );
}

function content(given, role) {
  if (given == null || given === "") return null;
  if (Array.isArray(given)) return given.map((it) => part(it, role));
  const value = role === "user" || role === "system" ? given : unpacked(given);
  return typeof value === "string" ? h("p", longText(value)) : valueBox(value);
}

function part(it, role) {
  if (typeof it?.text === "string") return content(it.text, role);
  if (typeof it?.image_url?.url === "string") return picture(it.image_url.url);
  if (isObject(it?.file)) return h("p.quiet", `File: ${it.file.filename ?? "unnamed"}`);
  return valueBox(it);
}

function toolCall(call) {
  const { name, arguments: given } = call?.function ?? {};
  const heading = h(".call-name", icon("branch"), "Calls ", h("code", String(name)));
  return h(".call", heading, valueBox(unpacked(given ?? "{}")));
}

/** A reply that is still arriving. */
export function streamed({ text, reasoning, output }, aside) {
  return h(
    "article.message.from-assistant.streaming",
    h("header", icon("running", "status is-running"), h("b", "Assistant"), aside),
    reasoning && h("p.quiet.text", reasoning),
    output ? valueBox(output) : h("p.text", text, h("span.caret")),
  );
}
