// The computer's calls one at a time: where each was aimed, and what the screen showed after it.

import { get, inspectUrl } from "../core/api.js";
import { fill, h, redraw, set } from "../core/dom.js";
import { isObject } from "../core/json.js";
import { current, nodeLink, setParams } from "../core/route.js";
import { picture } from "../parts/value.js";
import { iconButton, problem, section } from "../parts/widgets.js";

/** Fetched once it is scrolled into view. */
export function lazyPicture(run, route, query, alt) {
  const holder = h(".awaited");
  const watcher = new IntersectionObserver(async (changes) => {
    if (!changes.some((it) => it.isIntersecting)) return;
    watcher.disconnect();
    const asked = get(inspectUrl(run.id, route), query);
    holder.replaceWith(await asked.then(({ url }) => picture(url, alt), problem));
  });
  watcher.observe(holder);
  return holder;
}

export function screens(run) {
  let all = [];
  const choose = (n) => setParams({ screen: Math.min(Math.max(n, 1), all.length) });
  const onchange = () => choose(slider.valueAsNumber);
  const slider = h("input", {
    type: "range",
    min: 1,
    "aria-label": "Call of the computer",
    onchange,
  });
  const [place, frame] = [h("span.quiet"), h(".parts")];
  const controls = h(
    ".stepper",
    iconButton("left", "Previous screenshot", () => choose(slider.valueAsNumber - 1)),
    slider,
    iconButton("right", "Next screenshot", () => choose(slider.valueAsNumber + 1)),
    place,
  );
  function show(details) {
    all = details.screens;
    set(slider, { max: all.length }).value = Number(current().params.screen) || all.length;
    controls.hidden = all.length < 2;
    fill(place, `${slider.value} of ${all.length}`);
    redraw(frame, all[slider.valueAsNumber - 1], draw);
  }
  function draw({ path, aimed, taken }) {
    const actions = h("ol.actions");
    get(inspectUrl(run.id, "/node"), { path }).then(
      ({ input, error }) => {
        fill(actions, Array.isArray(input?.actions) && input.actions.map(action));
        if (error) actions.after(problem({ message: error }));
      },
      (error) => actions.replaceWith(problem(error)),
    );
    const shot = (title, route, alt) => section(title, lazyPicture(run, route, { path }, alt));
    return [
      section(h("a", { href: nodeLink(path) }, "Actions"), actions),
      aimed && shot("Aimed at", "/aim", "The screen, with a crosshair on each point"),
      taken && shot("Afterwards", "/picture", "The screen after the actions"),
    ];
  }
  return { element: h(".parts", controls, frame), show };
}

function action(given) {
  const { type, ...fields } = isObject(given) ? given : { type: given };
  const told = Object.entries(fields).filter(([, value]) => value !== null);
  const words = told.map(([name, value]) => `${name} ${JSON.stringify(value)}`).join(", ");
  return h("li", h("b", String(type)), " ", h("span.mono", words));
}
