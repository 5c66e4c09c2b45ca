// One run: its heading, its timeline or graph, and the details of what is selected.

import { viewer } from "../core/api.js";
import { fill, h, redraw } from "../core/dom.js";
import { count, duration, money, plural } from "../core/format.js";
import { link, runLink, setParams } from "../core/route.js";
import { needsPerson } from "../parts/wait.js";
import * as ui from "../parts/widgets.js";
import { actionsFor } from "./actions.js";
import { details } from "./details.js";
import { follow } from "./feed.js";
import { graph } from "./graph.js";
import { Run } from "./model.js";
import { split } from "./splitter.js";
import { timeline } from "./timeline.js";
import { warningList } from "./warnings.js";

const VIEWS = [
  ["timeline", "Timeline"],
  ["graph", "Graph"],
];
const TICK_MS = 200;
const SAVE_MS = 300;

export function runPage({ id, signal }) {
  const run = new Run(id);
  let [params, view, frame, saving, selectedAt] = [{}, null, 0, 0, -Infinity];
  const views = { timeline: timeline(run, select), graph: graph(run, select) };
  const pane = details(run, select, signal);
  const warnings = warningList(run);

  const [title, figures, actions] = [h(".title"), h(".figures"), h(".buttons")];
  const [trouble, controls, stage] = [h(".trouble"), h(".controls"), h(".view")];
  const tabs = ui.chooser("View", (view) => setParams({ view, node: params.node }), stage);
  const whole = [
    h("header.run-head", h("", title, figures), actions),
    trouble,
    warnings.element,
    split(h(".overall", h(".bar-top", tabs.element, controls), stage), pane.element),
  ];
  const element = h(
    ".run-page",
    h(".loading", ui.statusIcon("running"), "Loading the run…"),
    trouble,
  );

  /** While a key is held the address lags, as browsers limit how often it may change. */
  function select(node) {
    params = { ...params, node: node.up ? node.path : undefined, screen: undefined };
    draw();
    const place = { node: params.node, screen: null };
    const save = () => signal.aborted || setParams(place);
    const isHasty = performance.now() - selectedAt < SAVE_MS;
    selectedAt = performance.now();
    clearTimeout(saving);
    if (isHasty) saving = setTimeout(save, SAVE_MS);
    else save();
  }

  function draw() {
    if (!run.root || signal.aborted) return;
    if (!whole[0].isConnected) fill(element, whole);
    const node = run.nodes.get(params.node) ?? run.root;
    const offered = viewer.isOperator ? VIEWS : VIEWS.slice(0, 1); // the graph is of the specs
    const isNew = view !== (view = views[tabs.show(offered, params.view)]);
    if (isNew) {
      fill(stage, view.element);
      fill(controls, view.controls);
    }
    redraw(title, run.status, (status) => [
      h("a.quiet", { href: link("runs") }, "Runs"),
      h("span.quiet", "/"),
      h("h1", run.head.capability),
      h("span", { role: "status" }, ui.pill(status)),
    ]);
    redraw(actions, run.status, () => actionsFor(run));
    drawFigures();
    warnings.show();
    view.show(node, params, isNew);
    pane.show(node, params);
  }

  const [fixed, moving] = [h("span"), h("span")];
  fill(figures, fixed, moving);
  function drawFigures() {
    const { usage, started_at, owner, forked_from, waits } = run.head;
    redraw(fixed, started_at, () => [
      h(
        "span.mono",
        id,
        ui.copyButton("Copy the run's id", () => id),
      ),
      owner && h("span", `Owner: ${owner}`),
      forked_from && h("span", "Fork of ", h("a", { href: runLink(forked_from) }, forked_from)),
      h("span", ui.time(started_at)),
    ]);
    const asking = waits.filter(needsPerson).length;
    const told = [
      duration(run.horizon - started_at),
      usage.model_calls > 0 && plural(usage.model_calls, "model call"),
      usage.total_tokens !== null && `${count(usage.total_tokens)} tokens`,
      usage.cost !== null && money(usage.cost),
      asking > 0 && `${plural(asking, "answer")} needed`,
    ];
    redraw(moving, told, () => told.map((text) => text && h("span", text)));
  }

  const showTrouble = ui.reportIn(trouble);
  const back = h("a", { href: link("runs") }, "Go to the runs");
  const gone = ui.empty(
    "search",
    "There is no such run",
    `${id} was deleted, or never here.`,
    back,
  );
  follow(run, signal, (error) => {
    if (error?.status !== 404) showTrouble(error);
    else if (!gone.isConnected) fill(element, gone);
  });
  run.addEventListener("change", () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  });
  const ticking = setInterval(() => {
    if (!view || run.status !== "running" || document.hidden) return;
    drawFigures();
    view.tick?.();
  }, TICK_MS);
  signal.addEventListener("abort", () => clearInterval(ticking));

  return {
    element,
    show(given) {
      params = given;
      draw();
    },
  };
}
