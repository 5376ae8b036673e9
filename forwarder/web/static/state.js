// What is being looked at lives in the address, so a link or Back brings it up again.

const read = () => new URLSearchParams(location.hash.slice(1));

export const state = (name) => read().get(name);

/** The address with those keys changed; null removes one. */
export function link(changes, base = read()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) base.delete(name);
    else base.set(name, value);
  }
  return `#${base}`;
}

export function change(changes) {
  history.replaceState(null, "", link(changes));
  dispatchEvent(new Event("hashchange"));
}

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Keys are users' names, and one of them may be `constructor`. */
const withoutPrototype = (_key, value) =>
  value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value;

export async function api(route, parameters = {}, options = {}) {
  // Not relative to the document's own URL, which may hold a password that fetch refuses.
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  for (const [name, value] of Object.entries(parameters)) {
    for (const each of [value].flat()) if (each != null) url.searchParams.append(name, each);
  }
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(120_000), ...options });
    body = JSON.parse(await response.text(), withoutPrototype);
  } catch {
    throw new ApiError("The forwarder does not answer. Check that it, and any port-forward, is still running. This page keeps trying.", 0);
  }
  if (!response.ok) throw new ApiError(body.error[0].toUpperCase() + body.error.slice(1), response.status);
  return body;
}
