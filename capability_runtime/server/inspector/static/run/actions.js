// What can be done to a run.

import { download, get, inspectUrl, post, remove, runUrl, viewer } from "../core/api.js";
import { h } from "../core/dom.js";
import { same } from "../core/json.js";
import { go, link, runLink } from "../core/route.js";
import { inputEditor, startRun } from "../pages/start.js";
import { dialog } from "../parts/dialog.js";
import { budgetField, optionalText } from "../parts/fields.js";
import { attempt, button, check, iconButton, toast } from "../parts/widgets.js";

export function actionsFor(run) {
  const { status, hasEnded } = run;
  const hasFailures = () => [...run.nodes.values()].some((it) => it.status === "failed");
  const canResume =
    status === "success" ? hasFailures() : !["running", "cancelled"].includes(status);
  return [
    canResume && button("Resume", () => resume(run), { icon: "play" }),
    !hasEnded && button("Cancel", () => cancel(run), { icon: "stop" }),
    hasEnded && button("Run again", () => runAgain(run), { icon: "repeat" }),
    hasEnded &&
      viewer.isOperator &&
      button("Download as test", () => saveAsTest(run), { icon: "download" }),
    status !== "running" && iconButton("trash", "Delete the run", () => destroy(run)),
  ];
}

async function inputOf(run) {
  return (await get(inspectUrl(run.id, "/node"), { path: run.root.path })).input;
}

function runAgain(run) {
  return attempt(async () =>
    startRun({ capability: run.head.capability, input: await inputOf(run) }),
  );
}

function saveAsTest(run) {
  return attempt(async () => {
    await download(runUrl(run.id, "/recording"), {}, `${run.id}.recording.jsonl`);
    toast("Put the file beside the manifest, and run caprt test");
  });
}

function resume(run) {
  const latest = check("Use today's specs", "Calls that have changed since run again.");
  const retry = check("Retry failed items", "Also those that a loop skipped or collected.");
  const budget = budgetField();
  retry.input.checked = run.status === "success";
  dialog({
    title: "Resume this run",
    action: "Resume",
    body: [
      h("p", "It goes on from where it stopped. Calls that have succeeded are not made again."),
      [viewer.isOperator && latest.element, retry.element],
      h("details.fold", h("summary", "Change the budget"), budget.element),
    ],
    send: () =>
      post(runUrl(run.id, "/resume"), {
        latest: latest.input.checked,
        retry_failed: retry.input.checked,
        budget: budget.read(),
      }),
  });
}

function cancel(run) {
  dialog({
    title: "Cancel this run?",
    action: "Cancel the run",
    look: "danger",
    body: h("p", "A cancelled run cannot be resumed, but a fork can reuse its work."),
    send: () => post(runUrl(run.id, "/cancel?report=false")),
  });
}

function destroy(run) {
  dialog({
    title: "Delete this run?",
    action: "Delete",
    look: "danger",
    body: h("p", "Its journal is removed for good. Its forks lose nothing."),
    async send() {
      await remove(runUrl(run.id));
      go(link("runs"));
    },
  });
}

export function fork(run, node) {
  return attempt(async () => {
    const [before, capabilities] = await Promise.all([inputOf(run), get("capabilities")]);
    const input = inputEditor(
      capabilities.find((it) => it.id === run.head.capability),
      before,
    );
    const untouched = input.read();
    const [runId, budget] = [optionalText("Run id"), budgetField()];
    const told = " began, and does the rest again on today's specs, side effects too.";
    dialog({
      title: "Fork from here",
      action: "Fork",
      body: [
        h("p", "A new run reuses what had ended before ", h("code", node.path), told),
        h("details.fold", h("summary", "Change the run's input"), input.element),
        h("details.fold", h("summary", "Options"), h(".fields", runId.element, budget.element)),
      ],
      async send() {
        const forked = await post(runUrl(run.id, "/fork"), {
          step: node.path,
          input: same(input.read(), untouched) ? undefined : input.read(),
          run_id: runId.read(),
          budget: budget.read(),
        });
        go(runLink(forked.run_id));
      },
    });
  });
}
