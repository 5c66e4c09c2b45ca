// The layout of sessions and skills: a list to search, and beside it the one that is chosen.

import { connection } from "../core/api.js";
import { h, redraw, sync } from "../core/dom.js";
import { link, setParams } from "../core/route.js";
import { poll } from "../core/timing.js";
import { button, empty, reportIn, searchBox } from "../parts/widgets.js";

const PAGE = 100;

/** `list` gives what `row` draws, each with the parameters `at` which `read` finds it for `draw`. */
export function library({ section, title, signal, controls, list, row, read, draw, hint }) {
  let [params, limit] = [{}, PAGE];
  const search = searchBox(`Search ${section}`, "", (q) => setParams({ q }));
  const [rows, nothing, chosen] = [h(".rows"), h(""), h(".chosen")];
  const [listTrouble, readTrouble] = [h(""), h("")];
  const more = button("Show more", () => relist((limit += PAGE)), { hidden: true });

  async function loadList() {
    const found = await list(params);
    const shown = found.slice(0, limit).map((item) => {
      const isChosen = Object.entries(item.at).every(([key, it]) => (params[key] ?? null) === it);
      return { item, isChosen, href: link(section, { ...params, ...item.at }) };
    });
    const entry = ({ item, isChosen, href }) =>
      h("a.entry", { href, "aria-current": isChosen ? "true" : null }, row(item));
    sync(rows, shown, ({ item }) => JSON.stringify(item.at), entry);
    more.hidden = found.length <= limit;
    redraw(nothing, [found.length, params.q, params.status], ([some, ...filters]) => {
      if (some) return null;
      if (filters.some(Boolean)) return empty("search", "Nothing matches");
      return empty(section, `No ${section} yet`, hint);
    });
  }

  async function loadChosen() {
    try {
      redraw(chosen, await read(params), (it) => it && draw(it));
    } catch (error) {
      if (error.status === 404) redraw(chosen, null, () => null);
      throw error;
    }
  }

  const relist = poll(loadList, { ms: 10_000, signal, report: reportIn(listTrouble) });
  const reread = poll(loadChosen, { ms: 5000, signal, report: reportIn(readTrouble) });
  const refresh = () => [relist(), reread()];
  connection.addEventListener("changed", refresh, { signal });
  const side = h(
    ".side",
    h("h1", title),
    search.element,
    controls,
    listTrouble,
    rows,
    nothing,
    more,
  );
  return {
    element: h(".library", side, h(".reading", { tabindex: -1 }, readTrouble, chosen)),
    show(given) {
      params = given;
      search.show(params.q);
      refresh();
    },
  };
}
