// For the kinds' modules: a charted detail, and what `target_wait` has learnt.

import { duration, number, percent, plural } from "./format.js";
import { card, figures } from "./parts.js";

// Returns one of the kind's figures as a chart's series.
export function detail(data, key, label, look) {
  return { label, look, values: data.details[key], now: data.pool.details[key] };
}

export function learnt({ kind: { target_wait: wait, on_time: aim }, pool: { details } }) {
  if (!wait) return null;
  const known = (label, key, format, note) =>
    [label, format(details[key]), details[key] == null ? "not learnt yet" : note];
  const spread = details.service_time * details.service_time_cv;
  return card("What target_wait has learnt", `${percent(aim)} are to begin within ${duration(wait)}`,
    figures(
      known("Began on time", "on_time_share", percent, "lately"),
      known("Arrivals", "arrival_rate", number, "each second"),
      known("Each takes", "service_time", duration, `give or take ${duration(spread)}`),
      known("A worker starts in", "start_delay", duration, "usually"),
      known("Kept for bursts", "burst_reserve", (count) => plural(count && Math.ceil(count), "worker"), "from earlier ones"),
      known("Headroom", "headroom", number, "standard deviations")));
}
