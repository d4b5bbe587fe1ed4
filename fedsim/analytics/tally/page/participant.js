// One link's part in the tally: it follows the rounds, and answers when it is its turn.

import { call } from "./api.js";
import { encode } from "./coviews.js";
import { Masker, STAGES, hex, newSecret, randomFrom } from "./masking.js";

const PAUSE_MS = { inRound: 500, watching: 1_000, afterProblem: 2_000, tooLarge: 15_000 };

const fromBase64 = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));

const notJoined = () => ({ secret: null, turns: [], sent: [], refusal: "" });

export class Participant {
  /**
   * All that a reload needs.
   * token, number: the link's token, and the round on show.
   * wanted, pinned: a round yet to be loaded, and whether the link named it, so that the page stays.
   * picks: the names of the ticked items.
   * secret, turns: the round's secret and the requests taken up, while there is more to answer.
   * sent, refusal: a sample of each reply, and why the page left the round, if it did.
   */
  saved;
  /** The round's description, this link's turn in it and in the one before, and the result. */
  round; turn; previousTurn; result;
  /** When the stage ends, by `performance.now()`. */
  deadline;
  /** The error that ended the last step, if any. */
  problem;
  #onChange; #reply; #wake; #stopped;

  /** `onChange` must store `saved` before it returns. */
  constructor(saved, onChange) {
    this.saved = { number: null, pinned: false, picks: [], ...notJoined(), ...saved };
    this.#onChange = onChange;
  }

  get holdsKeys() {
    return this.saved.secret !== null;
  }

  get isRejected() {
    return this.#refusedByTally(401);
  }

  /** Whether the round that the link leads to is yet to be opened. */
  get isEarly() {
    return this.#refusedByTally(404);
  }

  #refusedByTally(status) {
    return this.problem?.status === status && Boolean(this.problem.detail);
  }

  /** The numbers of the picks in this round's list, in increasing order. */
  get picks() {
    const names = new Set(this.saved.picks);
    return this.round.spec.items.flatMap((name, at) => (names.has(name) ? [at] : []));
  }

  pick(numbers) {
    if (this.holdsKeys) return;
    this.saved.picks = numbers.map((at) => this.round.spec.items[at]);
    this.#onChange();
  }

  join() {
    this.saved.secret ??= newSecret();
    delete this.saved.wanted;
    this.#onChange();
    this.wake();
  }

  /** Show another round, or with null the latest. A page that still has to answer stays. */
  goTo(number, pinned = false) {
    if (this.holdsKeys) return;
    Object.assign(this.saved, { wanted: number ?? "latest", pinned });
    this.wake();
  }

  wake() {
    this.#wake?.();
  }

  stop() {
    this.#stopped = true;
  }

  async run() {
    while (!this.#stopped) {
      const woken = new Promise((resume) => (this.#wake = resume));
      try {
        await this.#step();
        this.problem = null;
      } catch (error) {
        // A 409 means that the round has moved on, and the next turn says where to.
        this.problem = error.status === 409 ? null : error;
        if (this.isRejected) this.#eraseKeys();
        if (this.isEarly) Object.assign(this, { round: null, turn: null, result: null });
      }
      this.#onChange();
      await Promise.race([woken, new Promise((resume) => setTimeout(resume, this.#pause()))]);
    }
  }

  #pause() {
    if (this.problem?.status === 413) return PAUSE_MS.tooLarge;
    if (this.problem && !this.isEarly) return PAUSE_MS.afterProblem;
    return this.holdsKeys ? PAUSE_MS.inRound : PAUSE_MS.watching;
  }

  #call(path, body) {
    return call(this.saved.token, path, body);
  }

  async #step() {
    if (this.saved.wanted || !this.round) await this.#enter();
    const turn = await this.#call(`${this.round.number}/turn`);
    this.turn = turn;
    this.deadline = performance.now() + 1_000 * turn.progress.seconds_left;
    if (this.holdsKeys) await this.#takeTurn(turn);
    // Whoever was counted has a result to read, and moves on by a button.
    const staying = this.saved.pinned || (turn.counted && turn.stage !== "aborted");
    if (turn.progress.latest > this.round.number && !staying) this.goTo(null);
    if (turn.stage === "done" && !this.result) {
      this.#onChange();
      this.result = await this.#call(`${this.round.number}/result`);
    }
  }

  async #enter() {
    const { wanted } = this.saved;
    const round = await this.#call(`${wanted ?? this.saved.number}`);
    const previousTurn = round.number > 1 ? await this.#call(`${round.number - 1}/turn`) : null;
    if (this.saved.wanted === wanted) delete this.saved.wanted;
    if (round.number !== this.saved.number) {
      if (this.holdsKeys) return; // The button was pressed while this round was loading.
      Object.assign(this.saved, notJoined(), { number: round.number });
    }
    if (round.number !== this.round?.number) {
      Object.assign(this, { round, previousTurn, turn: null, result: null });
    }
  }

  async #takeTurn({ stage, action, client, terms, request }) {
    const { turns } = this.saved;
    const at = STAGES.indexOf(stage);
    const answered = action === "wait" ? at + 1 : at;
    // More answers than requests taken up here means that another tab is giving them.
    if (action === "none" || answered > turns.length || answered === STAGES.length) {
      return this.#eraseKeys();
    }
    if (action === "wait") return;
    // Only the first request of a stage is ever answered, across reloads too.
    turns[at] ??= { stage, client, terms, request };
    this.#onChange();
    if (this.#reply?.stage !== stage) {
      try {
        this.#reply = { stage, bytes: await this.#replyTo(turns.slice(0, at + 1)) };
      } catch (error) {
        this.saved.refusal = error.message;
        return this.#eraseKeys();
      }
    }
    const offer = stage === "advertise" ? "?pairs=exact" : "";
    await this.#call(`${this.round.number}/${stage}${offer}`, this.#reply.bytes);
    this.wake();
  }

  /** The reply to the last of the `turns`. The keys follow from the secret and the earlier ones. */
  async #replyTo(turns) {
    const { round, saved } = this;
    const values = encode(round, this.picks, turns[1]?.terms.exact_pairs);
    const masker = new Masker(values, round.spec.min_cohort, randomFrom(saved.secret));
    let bytes;
    for (const turn of turns) bytes = await masker.reply(turn, fromBase64(turn.request));
    saved.sent[turns.length - 1] = sample(turns.at(-1).stage, bytes, values);
    return bytes;
  }

  #eraseKeys() {
    Object.assign(this.saved, { secret: null, turns: [] });
    this.#reply = null;
  }
}

function sample(stage, bytes, values) {
  let lines = [`${hex(bytes.slice(0, 16))}…`];
  if (stage === "upload") {
    const words = new Uint32Array(bytes.buffer, 0, Math.min(values.length, 6));
    const plain = values.slice(0, words.length);
    lines = [`stays here: ${plain.join(" ")} …`, `is sent: ${words.join(" ")} …`];
  }
  return { stage, length: bytes.length, lines };
}
