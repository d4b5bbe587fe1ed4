// Puts a participant's state on the screen.

import { recommend } from "./coviews.js";
import { byId, element, itemName, setText } from "./dom.js";
import { offer, withdraw } from "./picker.js";
import { SENT, describe, people, previousRound, trouble } from "./wording.js";

const LISTED = 10;

let screen, deadline, shownResult, shownSent;

/** A message in place of any round. `notes` are sentences about this tab. */
export function showMessage(message, { askForLink, notes = [] }) {
  showStatus(message);
  setText("trouble", "");
  showSections({ enter: askForLink, notes: showNotes({}, notes) }, message.where);
  withdraw();
  showResult({});
  showSent([]);
}

export function showRound(participant, notes) {
  const { round, turn, result, saved, holdsKeys } = participant;
  if (participant.isRejected) return showMessage(describe(participant), { askForLink: true, notes });
  showStatus(describe(participant), participant.deadline);
  setText("trouble", trouble(participant));
  const picking = turn?.stage === "advertise" && !turn.joined && !holdsKeys;
  const sections = {
    pick: picking,
    result,
    sent: saved.sent.length,
    about: true,
    forget: !holdsKeys,
    notes: showNotes(participant, notes),
  };
  showSections(sections, [saved.token, round?.number, picking, Boolean(result)].join());
  if (picking) offer(participant);
  else withdraw();
  showResult(participant);
  showSent(saved.sent);
}

function showStatus({ tone, where, count, you, next, detail, clock }, until) {
  byId("standing").className = tone ?? "";
  for (const [id, text] of Object.entries({ where, count, you, next, detail })) setText(id, text);
  setText("clock-label", clock);
  deadline = clock ? until : null;
  showClock();
}

function showClock() {
  const seconds = Math.max(0, Math.ceil((deadline - performance.now()) / 1_000));
  const twoDigits = (number) => String(Math.floor(number)).padStart(2, "0");
  const time =
    seconds < 3_600
      ? `${Math.floor(seconds / 60)}:${twoDigits(seconds % 60)}`
      : `${Math.floor(seconds / 3_600)} h ${twoDigits((seconds / 60) % 60)} min`;
  byId("clock").hidden = deadline === null;
  setText("time", time);
  setText("pick-time", `${time} left`);
}

function showSections(shown, nextScreen) {
  for (const section of document.querySelectorAll("main > [data-section]")) {
    section.hidden = !shown[section.id];
  }
  // What was in view, and perhaps in focus, has gone.
  if (screen && screen !== nextScreen) {
    byId("standing").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  screen = nextScreen;
}

/** Whether there are any. */
function showNotes(participant, notes) {
  const { round, turn, previousTurn, holdsKeys } = participant;
  const latest = turn?.progress.latest;
  const newer = latest > round?.number;
  const all = [...notes];
  if (newer) all.push(`Round ${latest} has been opened${holdsKeys ? " too. Finish this one first" : ""}.`);
  const before = turn && !turn.joined && !holdsKeys;
  if (before) all.push(previousRound(participant));
  setText("note", all.join(" ").trim());
  setText("go-newer", newer && !holdsKeys ? `Go to round ${latest}` : "");
  const hasResult = before && previousTurn?.stage === "done" && previousTurn.counted;
  setText("go-back", hasResult ? `See the result of round ${round.number - 1}` : "");
  return all.some(Boolean);
}

function showResult(participant) {
  if (shownResult === participant.result) return;
  shownResult = participant.result;
  for (const id of ["popular", "recommended"]) byId(id).replaceChildren();
  if (!shownResult) return;
  const { spec, total } = shownResult;
  const { picks } = participant;
  const popular = [...spec.items.keys()].filter((at) => total[at] > 0).sort((a, b) => total[b] - total[a]);
  for (const at of popular.slice(0, LISTED)) {
    const count = element("span", { className: "soft" }, `(${people(total[at])})`);
    byId("popular").append(element("li", {}, itemName(spec.items[at]), " ", count));
  }
  setText("none-popular", popular.length ? "" : "No one picked anything.");
  byId("for-you").hidden = spec.kind !== "coviews";
  if (spec.kind !== "coviews") return;
  const best = recommend(shownResult, picks, LISTED);
  byId("recommended").append(...best.map((at) => element("li", {}, itemName(spec.items[at]))));
  let how = "Others picked these along with your picks. Worked out on this device.";
  if (!best.length) how = "None: the sum shows nothing else that was picked along with your picks.";
  if (!picks.length) how = "None: they are worked out from your picks, and this tab has none.";
  setText("how", how);
}

function showSent(sent) {
  if (shownSent === JSON.stringify(sent)) return;
  shownSent = JSON.stringify(sent);
  const entries = sent.map(({ stage, length, lines }) => {
    const about = ` · ${length.toLocaleString("en")} bytes. ${SENT[stage]}`;
    const samples = lines.map((line) => element("code", {}, line));
    return element("li", {}, element("b", {}, stage), about, ...samples);
  });
  byId("messages").replaceChildren(...entries);
}

setInterval(() => deadline && showClock(), 250);
