// All pools.

import { get } from "./api.js";
import { chart, spark, unsure, workerSeries } from "./chart.js";
import * as cost from "./cost.js";
import { h } from "./dom.js";
import { amount, number, percent, plain, plural } from "./format.js";
import { badge, button, capital, card, choice, count, empty, name, problems, search, spans, table, updateBadge } from "./parts.js";
import { adjust, href, near } from "./place.js";

const PAGE = 50;
const STATES = ["problems", "limited", "paused", "active", "idle"];

export async function load({ text, team, show, sort, offset, span, by }) {
  const data = await get(["page", "pools"], { text, of_team: team, show, sort, offset, span, limit: PAGE });
  return { ...data, spent: await cost.load({ span, by }, data.now) };
}

export function render(data, at) {
  const { counts, states, leader } = data;
  const facts = [plural(states.all ?? 0, "pool"), plural(counts.replicas, "worker")];
  if (data.team) facts.unshift(`team ${data.team}`);
  if (leader) facts.push(`led by ${leader.name}, with ${plural(leader.followers.length, "follower")}`);
  return [
    h("div.title", h("h1", { tabindex: -1 }, "Pools"), h("span.facts", facts.join(" · ")),
      data.dry_run && badge("paused", "dry run")),
    problems(data.problems),
    h("div.columns",
      card("Demand and workers", spans(),
        chart(data, workerSeries(data.chart, counts), { label: "Demand and workers of all pools" })),
      data.budget.length > 0 && card("Budget", null, h("div.budget", data.budget.map(resource)))),
    h("section.card", { "aria-label": "Pools" },
      h("header",
        choice("Pools shown", "show", [
          ["", ["All", h("small", number(states.all ?? 0))]],
          ...STATES.map((state) => [state, [
            capital(state),
            h("small", { class: states[state] ? state : null }, number(states[state] ?? 0)),
          ]]),
        ], { offset: null }),
        h("div.aside",
          at.team && button(["team ", name(at.team), " ✕"], () => adjust({ team: null, offset: null }), { title: "Show all teams" }),
          search("Filter by name or kind", "text", { offset: null }))),
      data.pools.length ? pools(data, at) :
        empty(states.all ? "No pool matches." : data.team ? "The team has no pools." : "The file has no pools."),
      data.matching > PAGE && pages(data)),
    data.teams.length > 0 && card("Teams", null, teams(data)),
    cost.render(data.spent, { span: at.span, by: at.by }),
  ];
}

function resource({ name: what, used, capacity, guarantee, chart: values }) {
  const share = capacity ? used / capacity : 0;
  return h("div", { key: what },
    h("div", h("b", name(what)), h("span", `${amount(what, used)} of ${amount(what, capacity)}`), h("span.share", percent(share))),
    h("div.meter", {
      class: share >= 1 && "full",
      role: "meter",
      "aria-label": what,
      "aria-valuenow": used,
      "aria-valuemax": capacity,
    }, h("i", { style: { width: `${Math.min(share, 1) * 100}%` } })),
    guarantee !== null && h("small", guarantee
      ? `The team can always get ${amount(what, guarantee)}, and borrows any more.`
      : "The team has no budget of its own for this, so it borrows."),
    spark([{ look: "area between", values }, { look: "line tide", values }], capacity || 1));
}

function pools(data, at) {
  const sorting = (text, sort, kind, order = "ascending") => [
    button(text, () => adjust({ sort: at.sort === sort ? null : sort, offset: null })),
    kind,
    { "aria-sort": at.sort === sort && order },
  ];
  const headings = [
    sorting("Pool", "name"),
    sorting("Kind", "kind", "roomy"),
    sorting("Demand", "wanted", "number", "descending"),
    sorting("Workers", "replicas", "number", "descending"),
    ["Held", "number roomy"],
    ["Bounds", "number roomy"],
    ["Lately", "roomy"],
    ["Why", "fill"],
  ];
  return table(headings, data.pools.map((pool) =>
    h("tr", { key: pool.name },
      h("th", { scope: "row" }, h("a", { href: href({ pool: pool.name, span: at.span }) },
        h("i.dot", { class: STATES.find((state) => pool.states.includes(state)) }), name(pool.name)),
        pool.team && !data.team && h("small", `team ${pool.team}`)),
      h("td.roomy.quiet", { title: `on ${pool.backend}` }, pool.kind),
      pool.is_demand_known ? count(pool.counts.wanted, "demand") : h("td.number.quiet", unsure(pool.counts.wanted)),
      count(pool.counts.replicas, "strong"),
      count(pool.held, null, "roomy"),
      h("td.number.roomy.quiet", `${pool.min_replicas}–${number(pool.max_replicas)}`),
      h("td.roomy", lately(pool.chart)),
      h("td.fill", { class: pool.problem ? "bad" : "quiet", title: pool.problem ?? pool.update?.message ?? pool.reason },
        ["paused", "limited"].map((state) => pool.states.includes(state) && badge(state)),
        updateBadge(pool.update),
        pool.problem ? h("div.wraps.clamped", plain(pool.problem)) : plain(pool.reason)))));
}

function teams(data) {
  const use = ([what, { used, budget }]) => (used > 0 || budget > 0) && h("span.hold", { key: what },
    name(what), ` ${amount(what, used)}`,
    h("small", used > budget ? `of which ${amount(what, used - budget)} borrowed` : `of ${amount(what, budget)} guaranteed`));
  const headings = ["Team", ["Pools", "number"], ["With problems", "number"], ["Workers", "number"], ["Budget in use", "fill"]];
  return table(headings, data.teams.map((team) =>
    h("tr", { key: team.name },
      h("th", { scope: "row" }, h("a", { href: near({ team: team.name, offset: null }), title: "Show its pools" }, name(team.name))),
      count(team.pools),
      count(team.problems, "bad"),
      count(team.replicas, "strong"),
      h("td.fill.wraps", Object.entries(team.budget).map(use)))));
}

function lately(values) {
  const series = workerSeries(values).filter((each) => !each.look.includes("decided"));
  return series.some((each) => each.values.some(Boolean)) ? spark(series) : h("div.spark");
}

function pages({ offset, matching, pools: shown }) {
  // Use `aria-disabled`, because `disabled` would drop the focus on the last page.
  const turn = (label, to) => {
    const exists = to >= 0 && to < matching;
    return button(label, () => exists && adjust({ offset: to }), { "aria-disabled": String(!exists) });
  };
  return h("footer",
    `${number(offset + 1)}–${number(offset + shown.length)} of ${number(matching)}`,
    h("div.aside", turn("Previous", offset - PAGE), turn("Next", offset + PAGE)));
}
