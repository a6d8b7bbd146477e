// A dask or spark pool: a timeline of its groups, one for each profile.

import { chart, workerSeries } from "./chart.js";
import { h } from "./dom.js";
import { amount, plural } from "./format.js";
import { card, empty } from "./parts.js";
import { detail } from "./waits.js";

export function render(data) {
  const { address, clients } = data.pool.details;
  const tasks = [
    detail(data, "waiting", "Lack an input", "line decided"),
    detail(data, "running", "Running", "area ready"),
    detail(data, "ready", "Ready to run", "line demand"),
  ];
  const lane = (label, note, series) =>
    h("div.lane", { key: `${label} ${series === tasks}` },
      h("div", h("b", label), h("small", note)),
      chart(data, series, { label, size: "small" }));
  return card("Groups by profile", address && [h("span.code", address), `with ${plural(clients, "client")}`],
    lane("Tasks", "of all profiles", tasks),
    data.groups.map((group) => lane(group.name, describe(group.amounts), workerSeries(group.chart, group.counts))),
    data.groups.length === 0 && empty("A profile gets a lane here once it has had work, unless it is the only one."));
}

function describe(amounts) {
  return Object.entries(amounts).map(([name, value]) => `${name} ${amount(name, value)}`).join(" · ");
}
