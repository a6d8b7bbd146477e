// Where the user is. All of it is in the address's fragment, so that it can be sent to someone.

export function place() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, pool, dashboard] = path.match(/^\/pools\/([\w.-]+)(\/dashboard)?$/) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), pool, dashboard };
}

export function href({ pool, dashboard, ...rest }) {
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#/${pool ? `pools/${pool}${dashboard ? "/dashboard" : ""}` : ""}${query && `?${query}`}`;
}

export const near = (changes) => href({ ...place(), ...changes });

// Changes the address without a history entry, for filters that Back should not step through.
export function adjust(changes) {
  history.replaceState(null, "", near(changes));
  dispatchEvent(new Event("hashchange"));
}

// Returns a link's code, and removes it from the address bar and the tab's history. A place may
// follow the code.
export function takeCode() {
  const [, code, next] = location.hash.match(/^#code=([^/]*)\/?(.*)$/) ?? [];
  if (code != null) history.replaceState(null, "", `#/${next}`);
  return code;
}
