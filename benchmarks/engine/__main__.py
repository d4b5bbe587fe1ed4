"""`make bench`: measures the engines, and rewrites their table in docs/benchmarks.md."""

import re
from pathlib import Path

from benchmarks.engine import scale, speed

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
HEAD = "| Measured | fedsim | Beside it | Ratio |\n|---|---|---|---|\n"

if __name__ == "__main__":
    table = HEAD
    for part in (speed, scale):
        for row in part.rows():
            print(line := f"| {' | '.join(row)} |", flush=True)
            table += line + "\n"
    old = re.compile(re.escape(HEAD) + r"(\|.*\n)*")
    text, found = old.subn(lambda _: table, PAGE.read_text(encoding="utf-8"))
    assert found == 1, f"{PAGE} has lost the table's header."
    PAGE.write_text(text, encoding="utf-8")
