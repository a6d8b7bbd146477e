// An engine's own dashboard. It is in a frame, so that its pass stays out of the address bar.

import { get } from "./api.js";
import { h } from "./dom.js";
import { place } from "./place.js";

const REFRESH = 2;
const RENEWAL = 60_000;

// Asking renews the pass. After a restart the path is another, and the frame loads again.
export async function load(at) {
  return { ...await get(["page", "pools", at.pool, "dashboard"]), refresh: REFRESH };
}

export function render({ path }, at) {
  return h("iframe.dashboard", { key: path, src: path, title: `The dashboard of ${at.pool}` });
}

// A hidden tab is not refreshed, and its pass must not lapse while the user is in a notebook.
setInterval(() => document.hidden && place().dashboard && load(place()).catch(() => {}), RENEWAL);
