// All that runs are waiting for.

import { connection, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { setParams } from "../core/route.js";
import { poll } from "../core/timing.js";
import { waitList } from "../parts/waits.js";
import { chooser, empty, reportIn } from "../parts/widgets.js";

const KINDS = [
  ["", "All"],
  ["approval", "Approvals"],
  ["question", "Questions"],
  ["in_doubt", "In doubt"],
  ["timer", "Timers"],
];

export function inboxPage({ signal }) {
  let kind = "";
  const [trouble, list] = [h(""), waitList(20)];
  const kinds = chooser("Kind of wait", (kind) => setParams({ kind }));
  const nothing = empty(
    "inbox",
    "Nothing is waiting",
    "Approvals, questions, calls in doubt and timers appear here.",
  );
  nothing.hidden = true;
  async function load() {
    const waits = (await get("waits", {}, signal)).filter((it) => !kind || it.kind === kind);
    list.show(waits);
    nothing.hidden = waits.length > 0;
  }
  const refresh = poll(load, { ms: 2000, signal, report: reportIn(trouble) });
  connection.addEventListener("changed", refresh, { signal });
  const toolbar = h(".toolbar", kinds.element);
  return {
    element: h(".page.narrow", h("h1", "Inbox"), toolbar, trouble, list.element, nothing),
    show(params) {
      kind = kinds.show(KINDS, params.kind);
      refresh();
    },
  };
}
