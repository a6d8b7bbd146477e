// Where the user is. All of it is in the address's fragment, so that it can be sent to someone.

export function place() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { ...Object.fromEntries(new URLSearchParams(query)), pool: path.match(/^\/pools\/([\w.-]+)$/)?.[1] };
}

export function href({ pool, ...rest }) {
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#/${pool ? `pools/${pool}` : ""}${query && `?${query}`}`;
}

export const near = (changes) => href({ ...place(), ...changes });

// Changes the address without a history entry, for filters that Back should not step through.
export function adjust(changes) {
  history.replaceState(null, "", near(changes));
  dispatchEvent(new Event("hashchange"));
}

// Returns a link's code, and removes it from the address bar and the tab's history.
export function takeCode() {
  const code = location.hash.match(/^#code=(.*)$/)?.[1];
  if (code != null) history.replaceState(null, "", "#/");
  return code;
}
