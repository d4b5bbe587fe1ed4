// From picks to a vector, and from the published sum to recommendations. It follows
// fedsim/analytics/coviews.py and knn.py.

const word = (number) => BigInt.asUintN(64, number);

function scrambled(key) {
  key = word((key ^ (key >> 30n)) * 0xbf58476d1ce4e5b9n);
  key = word((key ^ (key >> 27n)) * 0x94d049bb133111ebn);
  return key ^ (key >> 31n);
}

/** A 1 for each pick, then a count-min sketch of the pairs. `picks` are in increasing order. */
export function encode({ spec, size, hashes }, picks) {
  const items = spec.items.length;
  const width = (size - items) / hashes.length;
  const values = new Array(size).fill(0);
  const rows = hashes.map((factors) => factors.map(BigInt));
  for (const [at, first] of picks.entries()) {
    values[first] = 1;
    for (const second of picks.slice(at + 1)) {
      const key = scrambled(BigInt(first * items + second));
      for (const [row, [low, high, offset]] of rows.entries()) {
        const hash = word(low * (key & 0xffffffffn) + high * (key >> 32n) + offset) >> 32n;
        values[items + row * width + Number((hash * BigInt(width)) >> 32n)] += 1;
      }
    }
  }
  return values;
}

/** Unpicked items, best first. Ties go to the more popular. */
export function recommend({ spec, total, neighbours, similarities }, picks, count) {
  const scores = spec.items.map(() => 0);
  for (const pick of picks) {
    neighbours[pick].forEach((item, at) => (scores[item] += similarities[pick][at]));
  }
  return [...scores.keys()]
    .filter((item) => !picks.includes(item))
    .sort((a, b) => scores[b] - scores[a] || total[b] - total[a])
    .slice(0, count);
}
