// A client's half of double masking, on WebCrypto. It sends the same bytes as
// fedsim/aggregation/double_masking.py; tests/stored/tally-vectors-1.json holds the two in step.

const { subtle } = crypto;
const PRIME = 2n ** 252n + 27742317777372353535851937790883648493n;
const KEY_BYTES = 32;
const ID_BYTES = 8;
const ADVERT_BYTES = 80;
const SEALED_BYTES = 80;
// After the values come the weight, the count of clipped values, and a zero.
const TRAILER = [1, 0, 0];
// WebCrypto imports a private X25519 key only inside this PKCS #8 wrapping.
const PKCS8 = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 110, 4, 34, 4, 32];

const text = (string) => new TextEncoder().encode(string);
const join = (...parts) => Uint8Array.from(parts.flatMap((part) => [...part]));
const toNumber = (bytes) => bytes.reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
const toBytes = (number, length) =>
  Uint8Array.from({ length }, (_, at) => Number((BigInt(number) >> BigInt(8 * at)) & 255n));

export const hex = (bytes) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export const newSecret = () => hex(crypto.getRandomValues(new Uint8Array(KEY_BYTES)));

/** Expands one round's secret, so that the same requests always get the same replies. */
export function randomFrom(secret) {
  let draws = 0;
  async function bytes(length) {
    const info = text(`fedsim draw ${draws++}`);
    return hkdf(text(secret), info, length);
  }
  // Twice the prime's length leaves no bias to speak of.
  return { bytes, element: async () => toNumber(await bytes(64)) % PRIME };
}

export const canMask = () => keyPair(new Uint8Array(KEY_BYTES).fill(1)).then(Boolean, () => false);

function demand(condition, problem) {
  if (!condition) throw new Error(`This page left the round: ${problem}.`);
}

function pack(entries) {
  const sorted = [...entries].sort(([a], [b]) => a - b);
  return join(...sorted.map(([id, value]) => join(toBytes(id, ID_BYTES), value)));
}

function unpack(body, width) {
  const size = ID_BYTES + width;
  const entries = [];
  for (let at = 0; at < body.length; at += size) {
    const id = Number(toNumber(body.slice(at, at + ID_BYTES)));
    entries.push([id, body.slice(at + ID_BYTES, at + size)]);
  }
  const found = new Map(entries.sort(([a], [b]) => a - b));
  demand(found.size * size === body.length, "a list is cut short or names a client twice");
  return found;
}

async function digest(secret) {
  return new Uint8Array(await subtle.digest("SHA-256", join(text("fedsim digest"), secret)), 0, 16);
}

async function hkdf(secret, info, length) {
  const key = await subtle.importKey("raw", secret, "HKDF", false, ["deriveBits"]);
  const how = { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info };
  return new Uint8Array(await subtle.deriveBits(how, key, 8 * length));
}

async function keyPair(secret) {
  const own = await subtle.importKey("pkcs8", join(PKCS8, secret), "X25519", false, ["deriveBits"]);
  const multiply = async (point) => {
    const peer = await subtle.importKey("raw", point, "X25519", false, []);
    return new Uint8Array(await subtle.deriveBits({ name: "X25519", public: peer }, own, 256));
  };
  const publicKey = await multiply(toBytes(9, KEY_BYTES));
  const agree = async (peer) => {
    const pair = hex(publicKey) < hex(peer) ? [publicKey, peer] : [peer, publicKey];
    return hkdf(await multiply(peer), join(text("fedsim pair"), ...pair), KEY_BYTES);
  };
  return { publicKey, agree };
}

async function aes(operation, how, secret, data) {
  const key = await subtle.importKey("raw", secret, how.name, false, [operation]);
  return new Uint8Array(await subtle[operation](how, key, data));
}

const fromSender = (sender) => ({ name: "AES-GCM", iv: toBytes(sender, 12) });

async function applyMask(words, seed, sign) {
  const how = { name: "AES-CTR", counter: new Uint8Array(16), length: 64 };
  const mask = new DataView((await aes("encrypt", how, seed, new Uint8Array(words.byteLength))).buffer);
  for (let at = 0; at < words.byteLength; at += 4) {
    words.setUint32(at, words.getUint32(at, true) + sign * mask.getUint32(at, true), true);
  }
}

async function split(secret, holders, threshold, random) {
  const coefficients = [toNumber(secret)];
  while (coefficients.length < threshold) coefficients.push(await random.element());
  const evaluate = (x) => coefficients.reduceRight((value, next) => (value * x + next) % PRIME);
  return Array.from({ length: holders }, (_, at) => toBytes(evaluate(BigInt(at + 1)), KEY_BYTES));
}

export const STAGES = ["advertise", "share", "upload", "unmask"];

/** One client in one round. `reply` answers each stage once, in order. */
export class Masker {
  #stages = [...STAGES];
  #values; #minCohort; #random; #id; #terms;
  #seed; #maskingSecret; #channel; #masking; #advert; #roster; #channels; #sealed;

  constructor(values, minCohort, random) {
    [this.#values, this.#minCohort, this.#random] = [values, minCohort, random];
  }

  reply({ stage, client, terms }, request) {
    // A second answer is what would let a server collect both of a neighbour's secrets.
    demand(stage === this.#stages.shift(), "the tally asked for a stage out of order");
    this.#id ??= client;
    this.#terms ??= terms;
    if (stage === "advertise") return this.#advertise();
    if (stage === "share") return this.#share(unpack(request, ADVERT_BYTES));
    if (stage === "upload") return this.#upload(unpack(request, SEALED_BYTES));
    return this.#unmask(unpack(request, 0));
  }

  async #advertise() {
    this.#channel = await keyPair(await this.#random.bytes(KEY_BYTES));
    this.#seed = toBytes(await this.#random.element(), KEY_BYTES);
    this.#maskingSecret = toBytes(await this.#random.element(), KEY_BYTES);
    this.#masking = await keyPair(this.#maskingSecret);
    this.#advert = join(this.#channel.publicKey, this.#masking.publicKey, await digest(this.#seed));
    return this.#advert;
  }

  async #share(roster) {
    const { clients, neighbours, threshold } = this.#terms;
    const keys = [...roster.values()].flatMap((advert) => [advert.slice(0, 32), advert.slice(32, 64)]);
    demand(clients >= this.#minCohort, "the cohort is below the round's minimum");
    demand(threshold >= 2 && 2 * threshold > neighbours + 1, "the threshold is too low");
    demand(hex(roster.get(this.#id) ?? []) === hex(this.#advert), "the roster lacks our key");
    demand(threshold <= roster.size && roster.size <= neighbours + 1, "the roster has the wrong size");
    demand(new Set(keys.map(hex)).size === keys.length, "the roster repeats a key");
    const ofSeed = await split(this.#seed, roster.size, threshold, this.#random);
    const ofKey = await split(this.#maskingSecret, roster.size, threshold, this.#random);
    [this.#roster, this.#channels] = [roster, new Map()];
    const deals = new Map();
    for (const [at, [holder, advert]] of [...roster].entries()) {
      const channel = await this.#channel.agree(advert.slice(0, KEY_BYTES));
      const sealed = await aes("encrypt", fromSender(this.#id), channel, join(ofSeed[at], ofKey[at]));
      this.#channels.set(holder, channel);
      deals.set(holder, join(sealed, await digest(ofSeed[at]), await digest(ofKey[at])));
    }
    return pack(deals);
  }

  async #upload(sealed) {
    this.#checkRemaining(sealed, this.#roster);
    this.#sealed = sealed;
    const plain = [...this.#values.map((value) => Math.round(value / this.#terms.step)), ...TRAILER];
    const words = new DataView(new ArrayBuffer(4 * plain.length));
    plain.forEach((word, at) => words.setUint32(4 * at, word, true));
    await applyMask(words, this.#seed, 1);
    for (const peer of sealed.keys()) {
      if (peer === this.#id) continue;
      const seed = await this.#masking.agree(this.#roster.get(peer).slice(32, 64));
      await applyMask(words, seed, this.#id < peer ? 1 : -1);
    }
    return new Uint8Array(words.buffer);
  }

  async #unmask(survivors) {
    this.#checkRemaining(survivors, this.#sealed);
    const shares = new Map();
    for (const [owner, box] of this.#sealed) {
      const channel = this.#channels.get(owner);
      const both = await aes("decrypt", fromSender(owner), channel, box).catch(() => null);
      // Of a survivor, the share of its own mask's seed; of a dropout, that of its key.
      if (both) shares.set(owner, survivors.has(owner) ? both.slice(0, 32) : both.slice(32));
    }
    return pack(shares);
  }

  #checkRemaining(remaining, earlier) {
    const known = [...remaining.keys()].every((id) => earlier.has(id));
    demand(remaining.has(this.#id) && known, "the tally's list lacks us or names a stranger");
    demand(remaining.size >= this.#terms.threshold, "too few clients are left");
  }
}
