// What the page says: where the round stands, whether this person counts, and what to do next.
// Each function gives { where, you, next }, and may add a `tone`, a `clock` label and a `detail`.

import { STAGES } from "./masking.js";

const STEPS = {
  advertise: "joining",
  share: "swapping keys",
  upload: "sending masked picks",
  unmask: "adding up",
};
const NEXT_ROUND = "Keep this page open, and it will show the next round if there is one.";
const ASK_FOR_LINK = "Open your link again, or paste it below. If that fails, ask for a new one.";

export const SENT = {
  advertise: "Two fresh public keys, and a fingerprint of a secret seed.",
  share: "Shares of this page’s secrets, each encrypted for one other person.",
  upload: "Your picks, under masks that cancel only in the sum.",
  unmask: "One share for each person, never both of their secrets.",
};

export const people = (count) => `${count.toLocaleString("en")} ${count === 1 ? "person" : "people"}`;

export const NO_LINK = {
  where: "You need your own link",
  you: "Nothing of yours is kept in this tab.",
  next: "Open the link that you were given, or paste it below.",
};
export const DAMAGED_LINK = {
  tone: "bad",
  where: "This link is damaged",
  you: "Part of it is missing or has changed, so it cannot join.",
  next: ASK_FOR_LINK,
};
export const NO_HTTPS = {
  tone: "bad",
  where: "This address is not secure",
  you: "Browsers mask only over HTTPS, so you cannot join from here.",
  next: "Ask the organiser for a link that starts with https://.",
};
export const OLD_BROWSER = {
  tone: "bad",
  where: "This browser cannot mask your picks",
  you: "It lacks X25519, so you cannot join from here.",
  next: "Update it, or open your link in another browser.",
};

export function describe(participant) {
  const { round, turn, problem, saved } = participant;
  if (participant.isRejected) {
    const you = "You have not joined.";
    return { tone: "bad", where: "This tally does not know your link", you, next: ASK_FOR_LINK };
  }
  if (participant.isEarly) {
    return {
      where: saved.pinned ? `Round ${saved.wanted} is not open yet` : "No round is open yet",
      you: "Your link works, and you have not missed anything.",
      next: "Keep this page open. The list appears here when the round opens.",
    };
  }
  if (!turn) {
    const where = problem ? "The round has not loaded" : "Loading the round…";
    const you = saved.picks.length ? "This tab still has your picks." : "";
    return { where, you, next: "Keep this page open." };
  }
  if (turn.stage === "aborted") {
    return {
      tone: "bad",
      where: `Round ${round.number} stopped without a result`,
      you: "No one was counted, and no picks were published.",
      next: nextRound(participant),
      detail: turn.reason,
    };
  }
  if (turn.stage === "done") return done(participant);
  const step = `step ${STAGES.indexOf(turn.stage) + 1} of ${STAGES.length}`;
  return {
    where: `Round ${round.number}, ${step}: ${STEPS[turn.stage]}`,
    ...progress(participant),
    ...underWay(participant),
  };
}

function progress({ round: { spec }, turn }) {
  const { joined, answered, expected } = turn.progress;
  if (turn.stage !== "advertise") {
    const count = `${answered} of ${people(expected)} ${answered === 1 ? "has" : "have"} answered.`;
    return { count, clock: "This step ends when all have, or in" };
  }
  const count = `${joined} of ${people(spec.clients)} ${joined === 1 ? "has" : "have"} joined.`;
  return {
    count: `${count} At least ${spec.min_cohort} are needed.`,
    clock: "Joining closes when all have, or in",
  };
}

function underWay(participant) {
  const { turn, holdsKeys, saved } = participant;
  const keepOpen = "Keep this page open and on screen. It does the rest by itself.";
  if (turn.counted) {
    const you = `${whosePicks(participant)} have arrived, and count if the round finishes.`;
    return { tone: "good", you, next: keepOpen };
  }
  if (saved.refusal) {
    const you = "You will not be counted, because the tally sent a request that this page refuses.";
    return { tone: "bad", you, next: nextRound(participant), detail: saved.refusal };
  }
  if (turn.action === "none") {
    const you = turn.joined
      ? "The round went on without this page, which did not answer in time. You will not be counted."
      : "This round has started without you, so you will not be counted.";
    return { tone: "bad", you, next: "Keep this page open to see the result, and any next round." };
  }
  if (holdsKeys) {
    const you = turn.joined ? "You have joined, but are not counted yet." : "You are joining…";
    return { you, next: keepOpen };
  }
  if (turn.joined) {
    return {
      tone: "bad",
      you: "Your link has joined from another tab or device, and is not counted yet.",
      next: "Go back to that tab, and keep it open. If it is closed, wait here for the next round.",
    };
  }
  return { you: "You have not joined yet.", next: "Tick your picks, then press “Mask and send”." };
}

function whosePicks({ saved }) {
  const sentHere = saved.sent.some(({ stage }) => stage === "upload");
  return sentHere ? "Your masked picks" : "The picks that your link sent from another tab";
}

function done(participant) {
  const { round, turn, result } = participant;
  let you = "You were counted.";
  if (!turn.counted) {
    you = turn.joined
      ? "You were not counted: the round went on without your page."
      : "You were not counted, because you had not joined.";
  }
  return {
    tone: turn.counted ? "good" : "",
    where: `Round ${round.number} is done`,
    count: `It added up the picks of ${people(turn.progress.uploaded)}.`,
    you,
    next: result
      ? "The result is below. Close this page, or keep it open for another round."
      : "The result is loading…",
  };
}

function nextRound({ round, turn }) {
  return turn.progress.latest > round.number ? "A newer round has been opened." : NEXT_ROUND;
}

/** What is going wrong just now, or "". The page keeps trying meanwhile. */
export function trouble(participant) {
  const { problem, turn } = participant;
  if (!problem || participant.isRejected || participant.isEarly) return "";
  if (problem.status === 413) {
    return (
      "Your masked picks are too large for a proxy in front of the tally. Tell the organiser to " +
      "raise its limit, or to shorten the list. This page keeps trying."
    );
  }
  const cause = turn?.stage === "done" ? "The tally’s answer did not load." : "The tally does not answer.";
  return `${problem.message || `${cause} Check your connection.`} This page keeps trying.`;
}

/** What became of this link in the round before, or "". */
export function previousRound({ previousTurn }) {
  if (!previousTurn?.joined) return "";
  const { stage, counted, progress } = previousTurn;
  if (stage === "aborted") return `Round ${progress.number} stopped without a result.`;
  if (stage !== "done") return `Your link also joined round ${progress.number}.`;
  return `In round ${progress.number} you were ${counted ? "counted" : "not counted"}.`;
}
