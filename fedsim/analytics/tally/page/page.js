// The page: it reads links, and keeps this tab's participants running and stored.

import { byId } from "./dom.js";
import { canMask } from "./masking.js";
import { Participant } from "./participant.js";
import { load, store } from "./storage.js";
import { showMessage, showRound } from "./view.js";
import { DAMAGED_LINK, NO_HTTPS, NO_LINK, OLD_BROWSER } from "./wording.js";

let current = null;
// Earlier links of this tab that still have to answer. Dropping one could abort its round.
let earlier = [];
let withoutLink = NO_LINK;
let wakeLock = null;

const everyone = () => (current ? [current, ...earlier] : earlier);
const inRound = () => everyone().some((each) => each.holdsKeys);

function start(saved) {
  const participant = new Participant(saved, update);
  queueMicrotask(() => participant.run());
  return participant;
}

function update() {
  for (const each of earlier) if (!each.holdsKeys) each.stop();
  earlier = earlier.filter((each) => each.holdsKeys);
  const stored = store({ current: current?.saved, earlier: earlier.map((each) => each.saved) });
  keepScreenOn();
  const notes = [];
  if (!stored) notes.push("This browser stores nothing for this page, so do not reload it.");
  if (earlier.length) notes.push("This tab is also answering for an earlier link. Keep it open.");
  if (current) showRound(current, notes);
  else showMessage(withoutLink, { askForLink: true, notes });
}

/** A phone that goes to sleep stops answering. Browsers may refuse, which changes nothing else. */
function keepScreenOn() {
  if (inRound()) {
    wakeLock ??= navigator.wakeLock?.request("screen").catch(() => null);
  } else {
    wakeLock?.then((lock) => lock?.release());
    wakeLock = null;
  }
}

function leaveCurrent(message) {
  if (current) earlier.push(current);
  [current, withoutLink] = [null, message];
}

/** `text` is a link, its part after the #, or a bare token. Messaging apps add stray characters. */
function openLink(text) {
  const fields = new URLSearchParams(text.slice(text.indexOf("#") + 1));
  const token = (fields.get("token") ?? text).toLowerCase().replace(/[^a-z0-9]/g, "");
  const number = Number(fields.get("round")?.match(/^\d{1,15}/)?.[0]) || null;
  if (token !== current?.saved.token) leaveCurrent(DAMAGED_LINK);
  if (/^[0-9a-f]{40}$/.test(token)) {
    current ??= earlier.find((each) => each.saved.token === token) ?? start({ token });
    earlier = earlier.filter((each) => each !== current);
    current.goTo(number, number !== null);
  }
  update();
}

/** A link carries the token after its #, which a browser sends to no server. */
function readAddress() {
  const { hash } = location;
  if (!hash) return update();
  history.replaceState(null, "", location.pathname);
  openLink(hash);
}

async function main() {
  // The address keeps its token here, so that it can be opened in another browser.
  if (!isSecureContext) return showMessage(NO_HTTPS, { askForLink: false });
  if (!(await canMask())) return showMessage(OLD_BROWSER, { askForLink: false });
  const saved = load();
  current = saved?.current ? start(saved.current) : null;
  earlier = saved?.earlier.map(start) ?? [];
  readAddress();

  addEventListener("hashchange", readAddress);
  addEventListener("beforeunload", (event) => inRound() && event.preventDefault());
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return;
    wakeLock = null; // The browser released it when the page was hidden.
    for (const each of everyone()) each.wake();
  });
  byId("enter").addEventListener("submit", (event) => {
    event.preventDefault();
    openLink(byId("token").value);
    byId("token").value = "";
  });
  byId("go-newer").addEventListener("click", () => current.goTo(null));
  byId("go-back").addEventListener("click", () => current.goTo(current.round.number - 1));
  byId("forget-button").addEventListener("click", () => {
    leaveCurrent(NO_LINK);
    update();
  });
}

main();
