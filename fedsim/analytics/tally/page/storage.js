// What survives a reload. It is in sessionStorage, which belongs to one tab and ends with it.

const KEY = `fedsim tally ${location.pathname}`;

export function load() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    return null;
  }
}

/** Whether it was stored. If not, nothing older is left either. */
export function store(value) {
  try {
    sessionStorage.removeItem(KEY);
    sessionStorage.setItem(KEY, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
