// One pool. Its kind adds cards of its own.

import { get, post } from "./api.js";
import { chart, spark, workerSeries } from "./chart.js";
import * as cost from "./cost.js";
import { h } from "./dom.js";
import { age, clock, day, duration, NONE, number, plain, plural } from "./format.js";
import { act } from "./live.js";
import { badge, button, card, isSecondClick, problems, spans, table, updateBadge, warnings } from "./parts.js";
import { href } from "./place.js";
import * as replay from "./replay.js";
import * as workers from "./workers.js";

const REASONS_SHOWN = 12;
let failedImports = 0;

export async function load(at) {
  const data = await get(["page", "pools", at.pool], { span: at.span, holds_of: at.holds });
  const part = data.module && await partOfKind(data.module);
  const [own, log, spent, replayed] =
    await Promise.all([part?.load?.(at, data.pool), workers.load(at), cost.load(at, data.now), replay.load(at)]);
  return { ...data, part, own, log, spent, replay: replayed, refresh: Math.max(data.refresh, own?.refresh ?? 0) };
}

// A browser remembers that an import failed, so the next attempt needs another address.
async function partOfKind(module) {
  try {
    return await import(`./${module}?${failedImports}`);
  } catch (error) {
    failedImports += 1;
    return { render: () => problems([`A part of this page cannot be loaded: ${error.message}`]) };
  }
}

export function render(data, at) {
  const { pool, explanation } = data;
  const facts = [pool.kind, pool.backend, `${pool.min_replicas} to ${plural(pool.max_replicas, "worker")}`];
  if (pool.team) facts.unshift(`team ${pool.team}`);
  return [
    h("div.title", h("h1", { tabindex: -1 }, pool.name), h("span.facts", facts.join(" · ")),
      pool.paused && badge("paused", data.override === null ? "paused" : `${pool.capped_at === null ? "set to" : "at most"} ${data.override}`),
      updateBadge(pool.update),
      data.dry_run && badge("paused", "dry run"),
      data.has_dashboard && h("a.onward", { href: href({ pool: pool.name, dashboard: true }) }, "Dashboard"),
      data.may_operate && controls(pool)),
    problems(explanation.problems),
    warnings(explanation.warnings),
    h("div.columns",
      card("Demand and workers", spans(),
        chart(data, workerSeries(data.chart, data.counts, data.is_demand_known), { label: "Demand and workers" })),
      card("Decision", h("b", plural(pool.desired, "worker")), decision(explanation))),
    data.part?.render(data, at),
    h("div.columns.even",
      pool.rules.length > 0 && card("Rules", null, rules(data)),
      data.windows.length > 0 && card("Cron windows", "in this browser's time", windows(data))),
    workers.render(data, at),
    cost.render(data.spent, at),
    replay.render(data, at),
    explanation.decisions.length > 0 && card("Earlier decisions", null, decisions(data)),
  ];
}

function controls({ name, paused, max_replicas: most }) {
  const outcome = (reply) => {
    if (!reply.paused) return `${name} follows its rules again.`;
    if (reply.capped_at === null) return `${name} is paused at ${plural(reply.desired, "worker")}.`;
    return `${name} may have at most ${plural(reply.capped_at, "worker")}, started as work arrives.`;
  };
  const send = (verb, body) => act(post(["pools", name, verb], body), outcome);
  const override = (event) => {
    event.preventDefault();
    const replicas = event.target.elements.replicas.valueAsNumber;
    // An override ignores the bounds, so a slip of the finger could start a thousand workers.
    if (replicas > most && !confirm(`Keep ${plural(replicas, "worker")}? The maximum of ${name} is ${most}.`)) return;
    send("pause", { replicas });
    event.target.reset();
  };
  return h("div.aside",
    h("form.joined", { onsubmit: override },
      h("input", { name: "replicas", type: "number", min: 0, required: true, placeholder: "Workers", "aria-label": "The count to keep" }),
      h("button", { title: "Keeps this count until the pool is resumed. Holds are honoured." }, "Override")),
    button(paused ? "Resume" : "Pause", (event) => isSecondClick(event) || send(paused ? "resume" : "pause"), { class: paused && "primary" }));
}

function decision({ reasons, waiting_for: waiting }) {
  const items = (texts) => h("ul.sentences", texts.map((text) => h("li", text)));
  const list = (texts) => [
    items(texts.slice(0, REASONS_SHOWN)),
    texts.length > REASONS_SHOWN && h("details", h("summary", `${texts.length - REASONS_SHOWN} more`), items(texts.slice(REASONS_SHOWN))),
  ];
  return h("div.decision", { tabindex: 0 },
    list(reasons.length ? reasons : ["It has no work."]),
    waiting.length > 0 && [h("h3", "Waiting for"), list(waiting)]);
}

function rules({ pool, rules: notes }) {
  const headings = ["Rule", ["Reading", "number"], ["Target", "number"], ["Proposes", "number"], ["Lately", "fill"]];
  return table(headings, pool.rules.map(({ name, type, value, unavailable }) => {
    const note = Object.hasOwn(notes, name) ? notes[name] : {};
    const row = h("tr",
      h("th", { scope: "row" }, h("span.name.short", { title: name }, name), name !== type && h("small", type)),
      h("td.number.strong", unavailable ? badge("failed", "unavailable") : number(value)),
      h("td.number.quiet", number(note.target)),
      h("td.number", { class: note.wins && "demand" }, number(note.proposes)),
      h("td.fill", note.chart?.some(Boolean) && spark([{ look: "line demand", values: note.chart }])));
    return [row, unavailable && h("tr.under", h("td.fill.bad.wraps", { colspan: headings.length }, plain(unavailable)))];
  }));
}

function windows({ windows: all, now }) {
  return table(["From", "For", ["Bounds", "number"], ["Active rules", "fill"]], all.map((each) =>
    h("tr", { key: each.start ?? "now" },
      h("td", each.start ? [day(each.start), h("small", `in ${age(now, each.start)}`)] : badge("ready", "now")),
      h("td.quiet", each.end ? duration(Math.ceil(each.end - (each.start ?? now))) : NONE),
      h("td.number.strong", `${each.min_replicas}–${each.max_replicas}`),
      h("td.fill", { class: !each.rules.length && "zero" }, each.rules.join(", ") || "none"))));
}

function decisions({ explanation, now }) {
  return table(["When", ["Count", "number"], ["Why", "fill"]], explanation.decisions.map(({ at, group, desired, reasons }) =>
    h("tr", { key: `${at} ${group}` },
      h("td.quiet", now - at > 43200 ? day(at) : clock(at)),
      h("td.number.strong", number(desired)),
      h("td.fill.quiet.wraps", group !== "default" && h("bdi.tag", group), reasons.join(" ")))));
}
