// Requests to the tally.

const POLL_TIMEOUT_MS = 15_000;
const BODY_TIMEOUT_MS = 300_000;

/** `status` is 0 if no answer came. `detail` is the tally's own reason, which a proxy's lacks. */
export class RequestError extends Error {
  constructor(status, detail = "") {
    super(detail);
    Object.assign(this, { status, detail });
  }
}

/** A GET, or with a `body` a POST, under api/rounds. */
export async function call(token, path, body) {
  let response, answer;
  try {
    response = await fetch(`api/rounds/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}` },
      body,
      // A phone that changes networks can leave a request hanging.
      signal: AbortSignal.timeout(path.endsWith("/turn") ? POLL_TIMEOUT_MS : BODY_TIMEOUT_MS),
    });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new RequestError(response && !response.ok ? response.status : 0);
  }
  if (!response.ok) throw new RequestError(response.status, answer?.detail);
  return answer;
}
