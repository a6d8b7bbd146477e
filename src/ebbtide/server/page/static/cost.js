// What the workers have cost in the time shown, beside pools that had always kept their peaks.

import { get, session } from "./api.js";
import { h } from "./dom.js";
import { day, money, number, percent, plural } from "./format.js";
import { optional } from "./live.js";
import { capital, card, choice, empty, figures, name, problems, sentence, table } from "./parts.js";
import { href } from "./place.js";

const SHOWN = 8;
const FRESH_FOR = 5000;
const POOLS_PER_SECOND = 50;
const ACTIVITIES = [["busy", "ready"], ["idle", "idle"], ["unknown", "unknown"]];
let last = null;

// A report makes the controller write and read its store, so it is fetched less often than the rest.
export async function load({ pool, span, by }, now) {
  const key = JSON.stringify([pool, span, by, session()]);
  if (last?.key === key && Date.now() < last.freshUntil) return last.report;
  const report = await optional(get(["cost"], { pool, since: now - (span ?? 300), by: by ?? (pool ? "group" : "pool") }));
  const life = Math.max(FRESH_FOR, (1000 * (report.rows?.length ?? 0)) / POOLS_PER_SECOND);
  last = { key, report, freshUntil: Date.now() + life };
  return report;
}

export const hours = (seconds) => (seconds > 0 && seconds < 3.6 ? "< 0.001" : number(seconds / 3600));

export function render(report, at) {
  if (report.error) return card("Cost", null, h("div.inset", problems([sentence(report.error)])));
  const { total, rows } = report;
  const views = at.pool ? [["", "Groups"], ["project", "Projects"]] : [["", "Pools"], ["team", "Teams"], ["project", "Projects"]];
  const aside = [`since ${day(report.since)}`, choice("Cost by", "by", views)];
  if (!total.worker_seconds) return card("Cost", aside, empty("No worker has run in the time shown."));
  const isPriced = total.cost !== null;
  const fixed = at.pool ? `${plural(total.peak, "worker")} all the time` : "each pool always at its peak";
  const share = (seconds) => percent(seconds / total.worker_seconds);
  return card("Cost", aside,
    figures(
      ["Spent", money(total.cost), !isPriced ? "no price is set" :
        total.unpriced_seconds > 0 && `and ${hours(total.unpriced_seconds)} worker-hours without a price`],
      ["Worker-hours", hours(total.worker_seconds), total.estimated_seconds > 0 && `of which ${hours(total.estimated_seconds)} estimated`],
      ["Busy", share(total.busy_seconds),
        `${share(total.idle_seconds)} idle${total.unknown_seconds >= total.worker_seconds / 1000 ? `, ${share(total.unknown_seconds)} not known` : ""}`],
      isPriced ? ["Cost if fixed", money(total.fixed_cost), fixed] : ["Worker-hours if fixed", hours(total.fixed_worker_seconds), fixed],
      ["Saved", percent(Math.max(1 - (isPriced && total.fixed_cost ? total.cost / total.fixed_cost : total.worker_seconds / total.fixed_worker_seconds), 0)),
        "by scaling"]),
    (rows.length > 1 || at.by || !at.pool) && breakdown(rows.slice(0, SHOWN), at, isPriced),
    rows.length > SHOWN && h("footer", `The dearest ${SHOWN} of ${number(rows.length)}. “ebbtide cost” lists them all.`));
}

function breakdown(rows, at, isPriced) {
  const by = at.by ?? (at.pool ? "group" : "pool");
  const hasFixed = by === "pool" || by === "team";
  const headings = [
    capital(by), ["Worker-hours", "number"], isPriced && ["Cost", "number"],
    hasFixed && [isPriced ? "Cost if fixed" : "Hours if fixed", "number slim"], ["Busy, idle and not known", "fill"],
  ];
  const label = (row) => {
    if (row.name === null) return h("span.quiet", `no ${by}`);
    if (by === "pool") return h("a", { href: href({ pool: row.name, span: at.span }) }, name(row.name));
    return name(by === "group" ? row.name.slice(at.pool.length + 1) : row.name);
  };
  const most = Math.max(...rows.map((row) => row.worker_seconds)) || 1;
  return table(headings, rows.map((row) =>
    h("tr", { key: JSON.stringify([row.name, row.team]) },
      h("th", { scope: "row" }, label(row), by !== "team" && !at.pool && row.team && h("small", `team ${row.team}`)),
      h("td.number", hours(row.worker_seconds)),
      isPriced && h("td.number.strong", money(row.cost)),
      hasFixed && h("td.number.quiet.slim", isPriced ? money(row.fixed_cost) : hours(row.fixed_worker_seconds)),
      h("td.fill", h("div.meter.bare", {
        role: "img",
        "aria-label": described(row),
        title: described(row),
      }, ACTIVITIES.map(([what, look]) => h("i", { class: look, style: { width: `${(100 * row[`${what}_seconds`]) / most}%` } })))))));
}

const described = (row) =>
  ACTIVITIES.map(([what]) => `${percent(row[`${what}_seconds`] / (row.worker_seconds || 1))} ${what}`).join(", ");
