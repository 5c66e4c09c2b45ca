// The handle between two panes, moved by pointer or arrow keys.

import { h, set } from "../core/dom.js";
import { keep, recall } from "../core/storage.js";

const [LEAST, USUAL, MOST] = [30, 58, 75];

export function split(first, second) {
  const handle = h(".splitter", {
    role: "separator",
    tabindex: 0,
    "aria-label": "Width of the panes",
    "aria-orientation": "vertical",
    "aria-valuemin": LEAST,
    "aria-valuemax": MOST,
    onpointerdown(event) {
      event.preventDefault();
      handle.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (handle.hasPointerCapture(event.pointerId))
        move((event.clientX / element.clientWidth) * 100);
    },
    onkeydown(event) {
      const by = { ArrowLeft: -2, ArrowRight: 2 }[event.key];
      if (by) move(Number(handle.ariaValueNow) + by);
    },
  });
  const element = h(".split", first, handle, second);
  function move(wanted) {
    const share = Math.min(Math.max(wanted, LEAST), MOST).toFixed(1);
    element.style.setProperty("--share", `${share}%`);
    set(handle, { "aria-valuenow": share });
    keep("split", share);
  }
  move(Number(recall("split")) || USUAL);
  return element;
}
