import { h } from "./dom.js";
import { card } from "./parts.js";

export function render(data) {
  return card("Seats", null, h("p", `${data.kind.booked} seats are booked.`));
}
