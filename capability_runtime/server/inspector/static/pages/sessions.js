// Sessions and their conversations.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { runLink } from "../core/route.js";
import { message } from "../parts/conversation.js";
import { paged, time } from "../parts/widgets.js";
import { library } from "./library.js";

export function sessionsPage({ signal }) {
  async function list({ q }) {
    if (!q?.trim()) {
      const sessions = await get("sessions", {}, signal);
      return sessions.map(({ id, owner, title, updated_at }) => ({
        at: { id, owner, entry: null },
        text: title,
        updated_at,
      }));
    }
    const hits = await get("session-search", { text: q }, signal);
    return hits.map(({ session_id: id, owner, entry_id: entry, excerpt }) => ({
      at: { id, owner, entry },
      text: excerpt,
    }));
  }
  async function read({ id, owner, entry }) {
    if (!id) return null;
    let session = await get("session", { id, owner }, signal);
    const isAside = entry && !session.conversation.some((it) => it.id === entry);
    if (isAside) session = await get("session", { id, owner, at: entry }, signal);
    return { id: session.id, owner, entry, isAside, conversation: session.conversation };
  }
  const hint = "Runs that are started with a session share its conversation.";
  return library({ section: "sessions", title: "Sessions", signal, list, row, read, draw, hint });
}

function row({ at, text, updated_at }) {
  const heading = h(".entry-head", h("b", at.id), updated_at && time(updated_at));
  return [heading, h("p", text), at.owner && h("small", `Owner: ${at.owner}`)];
}

function draw({ id, owner, entry, isAside, conversation }) {
  const said = conversation.filter((it) => it.type === "message" || it.type === "compaction");
  const notes = [plural(said.length, "message"), owner, isAside && "a branch that was left"];
  const line = (it) => {
    const isAsked = it.message?.role === "user" && typeof it.run?.id === "string";
    const aside = isAsked && h("a", { href: runLink(it.run.id) }, "Open run");
    const summary = { role: "summary", content: it.compaction?.summary };
    const element = message(it.type === "message" ? it.message : summary, { aside });
    if (it.id === entry) {
      element.classList.add("found");
      queueMicrotask(() => element.scrollIntoView({ block: "center" }));
    }
    return element;
  };
  const size = Math.max(200, said.findIndex((it) => it.id === entry) + 20);
  return [
    h("header", h("h2", id), h("p.quiet", notes.filter(Boolean).join(" · "))),
    h(".messages", paged(said, line, size)),
  ];
}
