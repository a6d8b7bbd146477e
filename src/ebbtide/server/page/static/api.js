// Talking to the controller, as a session.

const KEY = `ebbtide session ${location.pathname}`;
const PATIENCE = 15000;
let unstored = null;

export class Failure extends Error {
  // The status is 0 if nothing answered.
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Unlike a cookie, it is not sent to other ports of this host, nor with another site's requests.
export function session() {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return unstored;
  }
}

export function keepSession(value) {
  try {
    if (value) localStorage.setItem(KEY, value);
    else localStorage.removeItem(KEY);
  } catch {
    unstored = value; // The browser has storage turned off.
  }
}

// With a link's code or the administrator's token, neither of which is kept.
export async function signIn(secret) {
  if (!/^[ -~]+$/.test(secret)) throw new Failure(401, "that is not a token");
  keepSession((await send("POST", path("page", "session"), {}, secret)).session);
}

export async function signOut() {
  await post(["page", "sign_out"], { session: session() }).finally(() => keepSession(null));
}

export async function get(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return send("GET", `${path(...parts)}?${new URLSearchParams(given)}`, null, session());
}

export const post = async (parts, body = {}) => send("POST", path(...parts), body, session());

// Relative, so that the page also works under a proxy's prefix.
function path(...parts) {
  // The browser would resolve it, and ask for another route.
  if (parts.some((part) => /^\.+$/.test(part))) throw new Failure(404, "nothing has that name");
  return `v1/${parts.map(encodeURIComponent).join("/")}`;
}

async function send(method, url, body, secret) {
  let response, reply;
  try {
    response = await fetch(url, {
      method,
      headers: { Authorization: `Bearer ${secret}` },
      body: body && JSON.stringify(body),
      cache: "no-store",
      redirect: "error",
      signal: AbortSignal.timeout(PATIENCE),
    });
    reply = await response.json();
  } catch {
    throw new Failure(0, "it does not answer");
  }
  if (!response.ok) throw new Failure(response.status, reply.error ?? response.statusText);
  return reply;
}
