// Many waits, a page at a time. A form that is being filled in outlives each update.

import { fill, h, sync } from "../core/dom.js";
import { count } from "../core/format.js";
import { needsPerson, waitCard } from "./wait.js";
import { button } from "./widgets.js";

export function waitList(size) {
  let [all, limit] = [[], size];
  const cards = h(".waits");
  const more = button("", () => show(all, (limit += size)), { hidden: true });
  function show(waits) {
    all = waits.toSorted((a, b) => needsPerson(b) - needsPerson(a));
    sync(cards, all.slice(0, limit), (wait) => `${wait.run_id} ${wait.id}`, waitCard);
    fill(more, `Show more of the other ${count(all.length - limit)}`).hidden = all.length <= limit;
    element.hidden = !all.length;
  }
  const element = h(".waits", { hidden: true }, cards, more);
  return { element, show };
}
