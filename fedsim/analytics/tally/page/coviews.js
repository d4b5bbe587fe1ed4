// From picks to a vector, and from the published sum to recommendations. It follows
// fedsim/analytics/coviews.py and knn.py.

const word = (number) => BigInt.asUintN(64, number);

function scrambled(key) {
  key = word((key ^ (key >> 30n)) * 0xbf58476d1ce4e5b9n);
  key = word((key ^ (key >> 27n)) * 0x94d049bb133111ebn);
  return key ^ (key >> 31n);
}

function sketchLayout(items, size, hashes) {
  const width = (size - items) / hashes.length;
  const rows = hashes.map((factors) => factors.map(BigInt));
  function cellsOf(first, second) {
    const key = scrambled(BigInt(first * items + second));
    return rows.map(([low, high, offset], row) => {
      const hash = word(low * (key & 0xffffffffn) + high * (key >> 32n) + offset) >> 32n;
      return row * width + Number((hash * BigInt(width)) >> 32n);
    });
  }
  return { cells: size - items, cellsOf };
}

function exactLayout(items) {
  const pairsBefore = (first) => first * items - (first * (first + 1)) / 2;
  const cellsOf = (first, second) => [pairsBefore(first) + second - first - 1];
  return { cells: pairsBefore(items), cellsOf };
}

/** A 1 for each pick, then the pairs or their count-min sketch. `picks` are in increasing order. */
export function encode({ spec, size, hashes }, picks, exactPairs = false) {
  const items = spec.items.length;
  const { cells, cellsOf } = exactPairs ? exactLayout(items) : sketchLayout(items, size, hashes);
  const values = new Array(items + cells).fill(0);
  for (const [at, first] of picks.entries()) {
    values[first] = 1;
    for (const second of picks.slice(at + 1)) {
      for (const cell of cellsOf(first, second)) values[items + cell] += 1;
    }
  }
  return values;
}

/** Unpicked items that were picked with one of the `picks`, best first. Ties go to the more popular. */
export function recommend({ spec, total, neighbours, similarities }, picks, count) {
  const scores = spec.items.map(() => 0);
  for (const pick of picks) {
    neighbours[pick].forEach((item, at) => (scores[item] += similarities[pick][at]));
  }
  return [...scores.keys()]
    .filter((item) => scores[item] > 0 && !picks.includes(item))
    .sort((a, b) => scores[b] - scores[a] || total[b] - total[a])
    .slice(0, count);
}
