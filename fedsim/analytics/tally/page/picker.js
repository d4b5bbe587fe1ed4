// The list to pick from, with its search box and the list of picks.

import { byId, element, itemName, setText } from "./dom.js";

// Unicode does not split these into a plain letter and a mark.
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };
const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10 };

/** Without case, accents, punctuation or spaces. */
function folded(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\p{M}\p{P}\p{Cf}\sʼ`]/gu, "");
  return Array.from(bare, (letter) => PLAIN_LETTERS[letter] ?? letter).join("");
}

/** Makes a list one Tab stop, in which the arrow keys move. `controls` gives those on show. */
function oneTabStop(list, controls) {
  let stop;
  function moveStop(control) {
    if (stop) stop.tabIndex = -1;
    stop = control;
    if (stop) stop.tabIndex = 0;
  }
  list.addEventListener("focusin", ({ target }) => target !== list && moveStop(target));
  list.addEventListener("keydown", (event) => {
    const shown = controls();
    const from = shown.indexOf(event.target);
    const to = { Home: 0, End: shown.length - 1 }[event.key] ?? from + STEPS[event.key];
    if (Number.isNaN(to) || event.altKey || event.metaKey) return;
    event.preventDefault();
    shown[Math.max(0, Math.min(to, shown.length - 1))]?.focus();
  });
  return () => moveStop(controls()[0]);
}

let participant, round;
let rows = [];

const shownBoxes = () => rows.filter(({ label }) => !label.hidden).map(({ box }) => box);
const removeButtons = () => [...byId("picked").querySelectorAll("button")];
const resetListStop = oneTabStop(byId("items"), shownBoxes);
const resetPickedStop = oneTabStop(byId("picked"), removeButtons);

/** Shows this participant's round. While that stays the same, the list is left as it is. */
export function offer(to) {
  if (participant === to && round === to.round) return;
  [participant, round] = [to, to.round];
  const picks = new Set(participant.picks);
  rows = round.spec.items.map((name, at) => {
    const box = element("input", { type: "checkbox", tabIndex: -1, checked: picks.has(at) });
    return { name, box, label: element("label", {}, box, itemName(name)), searched: folded(name) };
  });
  byId("items").replaceChildren(...rows.map(({ label }) => label));
  byId("filter").value = "";
  search();
  showPicks();
}

export function withdraw() {
  [participant, round, rows] = [null, null, []];
  for (const id of ["items", "picked"]) byId(id).replaceChildren();
}

function search() {
  const words = byId("filter").value.split(/\s+/).map(folded);
  for (const { label, searched } of rows) {
    label.hidden = !words.every((word) => searched.includes(word));
  }
  setText("no-match", shownBoxes().length ? "" : "Nothing matches. Try fewer letters.");
  byId("items").scrollTop = 0;
  resetListStop();
}

function showPicks() {
  const ticked = rows.filter(({ box }) => box.checked);
  const entries = ticked.map(({ name, box }, at) => {
    const button = element("button", { type: "button", tabIndex: -1 }, itemName(name), " ✕");
    button.setAttribute("aria-label", `Remove ${name}`);
    button.onclick = () => {
      box.click();
      (removeButtons()[at] ?? removeButtons().at(-1) ?? byId("send")).focus();
    };
    return element("li", {}, button);
  });
  byId("picked").replaceChildren(...entries);
  resetPickedStop();
  byId("picked-title").hidden = !ticked.length;
  setText("pick-count", `${ticked.length} picked`);
  const most = round.spec.max_picks;
  setText("pick-problem", ticked.length > most ? `Pick ${most} at most. Remove ${ticked.length - most}.` : "");
  byId("send-nothing").hidden = true;
}

function send() {
  if (!participant.picks.length) {
    setText("pick-problem", "You have not ticked anything.");
    byId("send-nothing").hidden = false;
  } else if (participant.picks.length <= round.spec.max_picks) {
    participant.join();
  }
}

byId("filter").addEventListener("input", search);
byId("filter").addEventListener("keydown", (event) => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  shownBoxes()[0]?.focus();
});
byId("items").addEventListener("keydown", ({ key, target, repeat }) => {
  if (key === "Enter" && !repeat) target.click();
});
byId("items").addEventListener("change", () => {
  showPicks();
  participant.pick(rows.flatMap(({ box }, at) => (box.checked ? [at] : [])));
});
byId("send").addEventListener("click", send);
byId("send-nothing").addEventListener("click", () => participant.join());
