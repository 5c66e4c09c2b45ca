// Skills, their record, and publishing or demoting them.

import { get, post, queryOf, viewer } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { runLink, setParams } from "../core/route.js";
import { dialog } from "../parts/dialog.js";
import { optionalText } from "../parts/fields.js";
import { valueBox } from "../parts/value.js";
import * as ui from "../parts/widgets.js";
import { library } from "./library.js";

const STATUSES = [
  ["", "All"],
  ["published", "Published"],
  ["draft", "Drafts"],
];
const RECORDS = { use: "Used", evidence: "Found again", audit: "Audited", status: "Set to" };

export function skillsPage({ signal }) {
  const statuses = ui.chooser("Status", (status) => setParams({ status }));
  const page = library({
    section: "skills",
    title: "Skills",
    hint: "Put skills in a skill folder, or let an agent with learn: true write its own.",
    controls: statuses.element,
    async list({ q, status }) {
      const skills = await get("skills", { search: q, status }, signal);
      return skills.map(({ name, owner, title, description, status }) => ({
        at: { name, owner },
        ...{ title, description, status },
      }));
    },
    read: ({ name, owner }) => (name ? get("skill", { name, owner }, signal) : null),
    ...{ signal, row, draw },
  });
  function show(params) {
    page.show({ ...params, status: statuses.show(STATUSES, params.status) });
  }
  return { element: page.element, show };
}

const standing = (status) =>
  status === "published" ? h("span.pill.is-success", "Published") : h("span.pill", "Draft");

function row({ at, title, description, status }) {
  const heading = h(".entry-head", h("b", title || at.name), standing(status));
  return [heading, h("p", description), at.owner && h("small", `Owner: ${at.owner}`)];
}

function draw({ skill, stats, records }) {
  const { run, path, confidence } = skill.metadata;
  return [
    h(
      "header",
      h(".title", h("h2", skill.title || skill.name), standing(skill.status), action(skill)),
    ),
    h("p.text", skill.description),
    ui.facts([
      ["Name", skill.name],
      ["Source", run ? h("a", { href: runLink(run, { node: path }) }, skill.source) : skill.source],
      ["Owner", skill.owner],
      ["Confidence", confidence],
      ["Tags", skill.tags.join(", ") || null],
      ["Uses", count(stats.uses)],
      ["Succeeded", count(stats.successes)],
      ["Failed", count(stats.failures)],
    ]),
    skill.body && ui.section("Method", valueBox(skill.body)),
    records.length > 0 && ui.section("Record", h(".log", ui.paged(records.toReversed(), record))),
  ];
}

function record({ kind, run_id, value, at, reason }) {
  const run = kind !== "status" && h("a.mono", { href: runLink(run_id) }, run_id);
  return h(".line", ui.time(at), h("", h("b", RECORDS[kind]), ` ${value} `, run, h("p", reason)));
}

function action({ name, owner, status }) {
  async function change(verb, told, fields) {
    await post(`skill/${verb}${queryOf({ owner })}`, { name, ...fields });
    ui.toast(told);
  }
  function demote() {
    const reason = optionalText("Reason");
    dialog({
      title: `Demote ${name}?`,
      body: [h("p", "It becomes a draft, which no agent is offered."), reason.element],
      action: "Demote",
      send: () => change("demote", "Demoted", { reason: reason.read() }),
    });
  }
  const publish = () => ui.attempt(() => change("publish", "Published"));
  return status === "draft"
    ? viewer.isOperator && ui.button("Publish", publish, { look: "primary" })
    : ui.button("Demote", demote);
}
