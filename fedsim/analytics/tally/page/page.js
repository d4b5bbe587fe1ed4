// The page: pick items, take part in a round, and show what is sent and what comes back.

import { encode, recommend } from "./coviews.js";
import { Masker, hex } from "./masking.js";

const PAUSE_MS = 500;
const PASSING = [408, 409, 429];
const SENT = {
  advertise: "Two fresh public keys, and a fingerprint of a secret seed.",
  share: "Shares of this page’s secrets, each encrypted for one other client.",
  upload: "Your picks, under masks that cancel only in the sum.",
  unmask: "One share for each client, never both of its secrets.",
};

const byId = (id) => document.getElementById(id);
// A link may carry the token after its #, which a browser sends to no server.
const link = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname);

class NotYet extends Error {}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // Strings become text, never markup.
  return made;
}

function say(message, bad = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("bad", bad);
}

async function call(path, body) {
  const headers = new Headers({ Authorization: `Bearer ${byId("token").value.trim()}` });
  let response, answer;
  try {
    response = await fetch(`api/rounds/${path}`, { method: body ? "POST" : "GET", headers, body });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new NotYet("The tally does not answer.");
  }
  if (response.ok) return answer;
  const passing = response.status >= 500 || PASSING.includes(response.status);
  throw new (passing ? NotYet : Error)(answer.detail);
}

async function enter() {
  if (!crypto.subtle) throw new Error("Browsers mask only over HTTPS, or on localhost.");
  const round = await call(encodeURIComponent(link.get("round") ?? "latest"));
  const turn = await call(`${round.number}/turn`);
  if (turn.stage === "aborted") throw new Error(turn.reason);
  if (turn.stage !== "done" && turn.joined) throw new Error("This token has been used in this round.");
  if (!["advertise", "done"].includes(turn.stage)) throw new Error("This round has started without you.");
  byId("enter").hidden = true;
  if (turn.stage === "done") return showResult(await call(`${round.number}/result`), null);
  offer(round);
}

function offer(round) {
  const labels = round.spec.items.map((name) => {
    const box = Object.assign(element("input"), { type: "checkbox" });
    return element("label", box, element("span", name));
  });
  byId("items").replaceChildren(...labels);
  byId("filter").oninput = ({ target }) => {
    const wanted = target.value.toLowerCase();
    for (const label of labels) label.hidden = !label.textContent.toLowerCase().includes(wanted);
  };
  byId("filter").onkeydown = (event) => event.key === "Enter" && event.preventDefault();
  byId("pick").onsubmit = reporting(() => {
    const picks = [...labels.keys()].filter((at) => labels[at].firstChild.checked);
    if (picks.length > round.spec.max_picks) throw new Error(`Pick ${round.spec.max_picks} at most.`);
    return takePart(round, picks);
  });
  byId("pick").hidden = false;
  say(`Round ${round.number}. No sum of fewer than ${round.spec.min_cohort} clients is published.`);
}

async function takePart(round, picks) {
  const values = encode(round, picks);
  const masker = new Masker(values, round.spec.min_cohort);
  const replies = new Map();
  byId("choice").disabled = true;
  byId("sent").hidden = false;
  onbeforeunload = (event) => event.preventDefault();

  async function step() {
    const turn = await call(`${round.number}/turn`);
    if (turn.joined && !replies.size) throw new Error("This token has been used in this round.");
    if (turn.stage === "aborted") throw new Error(turn.reason);
    const counted = turn.counted && replies.has("upload");
    if (turn.stage === "done" && counted) return call(`${round.number}/result`);
    if (turn.action === "none") throw new Error("The round went on without this page.");
    if (turn.action === "wait") throw new NotYet(`Waiting for the others at the ${turn.stage} stage.`);
    if (!replies.has(turn.stage)) {
      const request = atob(turn.request.replaceAll("-", "+").replaceAll("_", "/"));
      replies.set(turn.stage, await masker.reply(turn, Uint8Array.from(request, (c) => c.charCodeAt(0))));
      showSent(turn.stage, replies.get(turn.stage), values);
    }
    await call(`${round.number}/${turn.stage}`, replies.get(turn.stage));
    return step();
  }

  try {
    for (;;) {
      try {
        return showResult(await step(), picks);
      } catch (error) {
        if (!(error instanceof NotYet)) throw error;
        say(`${error.message} Keep this page open.`);
        await new Promise((resume) => setTimeout(resume, PAUSE_MS));
      }
    }
  } finally {
    onbeforeunload = null;
  }
}

function showSent(stage, bytes, values) {
  const entry = element("li", element("b", stage), ` · ${bytes.length.toLocaleString()} bytes. ${SENT[stage]}`);
  if (stage === "upload") {
    const words = [...new Uint32Array(bytes.buffer, 0, Math.min(values.length, 8))];
    entry.append(element("code", `stays here: ${values.slice(0, words.length).join(" ")} …`));
    entry.append(element("code", `is sent: ${words.join(" ")} …`));
  } else {
    entry.append(element("code", `${hex(bytes.slice(0, 24))}…`));
  }
  byId("messages").append(entry);
}

function showResult(published, picks) {
  const { spec, total } = published;
  const popular = [...spec.items.keys()].sort((a, b) => total[b] - total[a]).slice(0, 10);
  byId("popular").replaceChildren(...popular.map((at) => element("li", `${spec.items[at]} (${total[at]})`)));
  if (picks && spec.kind === "coviews") {
    const best = recommend(published, picks, 10);
    byId("recommended").replaceChildren(...best.map((at) => element("li", spec.items[at])));
    byId("for-you").hidden = false;
  }
  byId("result").hidden = false;
  say(`Round ${published.number} is done. It added up the picks of ${published.survivors} clients.`);
}

function reporting(action) {
  return async (event) => {
    event?.preventDefault();
    try {
      await action();
    } catch (error) {
      say(error.name === "NotSupportedError" ? "This browser lacks X25519. Update it." : error.message, true);
    }
  };
}

byId("enter").onsubmit = reporting(enter);
byId("token").value = link.get("token") ?? "";
if (link.has("token")) reporting(enter)();
