// Forms that send something to the server, on the page or in a dialog.

import { fill, h, newId, set } from "../core/dom.js";
import { button, iconButton, problem } from "./widgets.js";

/** `send` gets the pressed button's value. If it throws, the error shows and nothing is lost. */
export function form(body, buttons, send) {
  const trouble = h("");
  const element = h("form.form", { onsubmit, onkeydown }, body, trouble, h(".buttons", buttons));
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    set(element, { "aria-busy": true });
    fill(trouble);
    try {
      await send(event.submitter?.value);
    } catch (error) {
      fill(trouble, problem(error)).scrollIntoView({ block: "nearest" });
    }
    set(element, { "aria-busy": null });
  }
  function onkeydown(event) {
    if (event.key !== "Enter") return;
    const choices = element.querySelectorAll("[type=submit]");
    // Where there is a choice, such as approve or deny, Enter in a field must not make it.
    if (choices.length > 1) event.target.matches("input") && event.preventDefault();
    else if (event.ctrlKey || event.metaKey) element.requestSubmit(choices[0]);
  }
  return element;
}

export function submit(label, options = {}) {
  // The second half of a double click may land on the next form, which has moved up.
  const once = (event) => event.detail > 1 && event.preventDefault();
  return button(label, once, { type: "submit", look: "primary", ...options });
}

export function dialog({ title, body, action, look = "primary", send }) {
  const [id, close] = [newId(), () => element.close()];
  const buttons = [button("Close", close), submit(action, { look })];
  const element = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => element.remove() },
    h("header", h("h2", { id }, title), iconButton("close", "Close the dialog", close)),
    form(h(".dialog-body", body), buttons, async () => {
      await send();
      close();
    }),
  );
  document.body.append(element);
  element.showModal();
  element.querySelector("form :is(select, textarea, input, button)").focus();
}
