// One open wait, with the form that answers it.

import { post, runUrl, viewer } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { isObject, same } from "../core/json.js";
import { runLink } from "../core/route.js";
import { form, submit } from "./dialog.js";
import { editor, optionalText } from "./fields.js";
import { icon } from "./icons.js";
import { longText, valueBox } from "./value.js";
import { button, check, time, toast } from "./widgets.js";

const KINDS = {
  approval: ["Approval", "shield", approval],
  question: ["Question", "ask", question],
  in_doubt: ["In doubt", "fail", doubt],
  timer: ["Timer", "sleep", timer],
};

export const needsPerson = (wait) => wait.kind !== "timer";

export function waitCard(wait) {
  const [name, mark, body] = KINDS[wait.kind];
  const href = runLink(wait.run_id, { node: wait.path });
  const place = h("a.place", { href, title: wait.path }, `${wait.run_id} · ${wait.path}`);
  const card = h(`article.wait.${wait.kind}`, { "aria-label": `${name} at ${wait.path}` });
  async function answer(value, told) {
    await post(runUrl(wait.run_id, "/answers"), { wait_id: wait.id, value });
    toast(told);
    card.parentElement?.closest("[tabindex]")?.focus({ preventScroll: true });
    card.hidden = true;
  }
  const due = wait.kind === "question" && wait.due_at && h("small", "Expires ", time(wait.due_at));
  const canAnswer = viewer.isOperator || wait.approver === "owner" || !needsPerson(wait);
  const content = canAnswer ? body(wait, answer) : forOperator(wait);
  return fill(card, h("header", icon(mark), h("b", name), place), content, due);
}

function forOperator(wait) {
  const told = ["Waiting for an operator to decide about ", h("code", wait.capability), "."];
  return [h("p.prompt", told), valueBox(wait.input)];
}

function approval(wait, answer) {
  const reason = optionalText("Reason");
  const remember = check(`Remember for every ${wait.capability} call in this run`);
  const input = h("", valueBox(wait.input));
  let edited;
  const edit = button("Edit input", () => {
    edited = edited ? null : editor(wait.schema, wait.input, "Input");
    fill(input, edited?.element ?? valueBox(wait.input));
    fill(edit, edited ? "Discard edits" : "Edit input");
    // An edit is for this call alone, so it cannot be remembered for the others.
    remember.element.hidden = Boolean(edited);
    remember.input.checked = false;
    input.querySelector("input, textarea, select")?.focus();
  });
  const title = h("p.prompt", "Allow ", h("code", wait.capability), " with this input?");
  const again = wait.ran_before && h("p.prompt", h("b", "This call has run before."));
  const buttons = [
    submit("Approve", { value: "approve" }),
    submit("Deny", { value: "deny", look: "danger" }),
    isObject(wait.input) && edit,
  ];
  return form([title, again, input, reason.element, remember.element], buttons, (choice) => {
    const verdict = { approved: choice === "approve", reason: reason.read() };
    const given = verdict.approved && edited?.read();
    if (given === undefined && edited) throw new Error("The edited input is empty.");
    if (edited && verdict.approved && !same(given, wait.input)) verdict.input = given;
    if (remember.input.checked) verdict.remember = true;
    return answer(verdict, verdict.approved ? "Approved" : "Denied");
  });
}

function question(wait, answer) {
  const prompt = h("p.prompt", longText(wait.prompt));
  if (wait.schema?.type === "boolean") {
    const buttons = [submit("Yes", { value: "yes" }), submit("No", { look: "plain" })];
    return form(prompt, buttons, (choice) => answer(choice === "yes", "Answered"));
  }
  const field = editor(wait.schema, undefined, "Answer");
  return form([prompt, field.element], submit("Send answer"), () => {
    const value = field.read();
    if (value === undefined) throw new Error("Give an answer first.");
    return answer(value, "Answered");
  });
}

function doubt(wait, answer) {
  const output = editor(wait.schema, undefined, "Output");
  const told = " was interrupted, and may or may not have taken effect. Its input was:";
  const body = [
    h("p.prompt", h("code", wait.capability), told),
    valueBox(wait.input),
    h("details.fold", h("summary", "If it did its work, give its output"), output.element),
  ];
  const buttons = [
    submit("Run it again", { value: "retry" }),
    submit("It did its work", { value: "output", look: "plain" }),
    submit("Give up", { value: "fail", look: "danger" }),
  ];
  return form(body, buttons, (choice) => {
    if (choice !== "output") return answer(choice, "Answered");
    const isSeen = body[2].open;
    body[2].open = true;
    if (!isSeen) return output.element.querySelector("input, textarea, select")?.focus();
    return answer({ output: output.read() ?? null }, "Answered");
  });
}

function timer(wait) {
  return h("p.prompt", wait.prompt, " Due ", time(wait.due_at), ".");
}
