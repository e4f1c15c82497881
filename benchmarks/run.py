"""Times every feature of glucofmu, and prints Markdown tables. See README.md beside this file."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

# Before NumPy loads, here and in every process that starts from this one.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from suite import commands, features, growth, peers, tables, targets
from suite.measuring import Harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--yardstick", type=_positive, metavar="FIGURE", help="in patient-days per CPU-second")
    option("--only", action="append", metavar="TEXT", help="rows whose group or name holds this")
    option("--list", action="store_true", help="name the rows, and run nothing")
    option("--simglucose", action="store_true", help="time it too, in an environment of its own")
    option("--mgipsim", type=Path, metavar="PATH", help="time this checkout of py-mgipsim too")
    option("--release", type=Path, metavar="PATH", help="compare with this checkout of glucofmu")
    asked = parser.parse_args()
    if asked.release and not (asked.release / "cosim").is_dir():
        parser.error(f"{asked.release} has no folder cosim. Name a checkout of glucofmu.")
    if asked.mgipsim and not (asked.mgipsim / "pymgipsim").is_dir():
        parser.error(f"{asked.mgipsim} has no folder pymgipsim. Name a checkout of py-mgipsim.")

    release = asked.release and asked.release.absolute()
    rows = [*targets.rows(release), *features.rows(), *commands.rows(), *growth.rows()]
    if asked.only:
        rows = [row for row in rows if any(t.lower() in row.label.lower() for t in asked.only)]
    elif not asked.list:
        rows = [row for row in rows if row.group != targets.ON_REQUEST]
    if not rows:
        parser.error("No row matches --only. --list names them.")
    if asked.list:
        print("\n".join(row.label for row in rows))
        return
    others = peers.rows(asked.simglucose, asked.mgipsim)

    with tempfile.TemporaryDirectory(prefix="glucofmu-benchmarks-") as scratch:
        harness = Harness(Path(scratch))
        results = {row: harness.measure(row) for row in others}
        table = tables.RowTable(asked.yardstick, results)
        print(table.head(), *(table.line(*each) for each in results.items()), sep="\n", flush=True)
        for row in rows:
            results[row] = harness.measure(row)
            print(table.line(row, results[row]), flush=True)
    if verdicts := list(targets.verdicts(results, asked.yardstick)):
        print("\n" + tables.verdict_table(verdicts))
    sys.exit(any(result.problem for result in results.values()))


def _positive(text: str) -> float:
    if not (figure := float(text.replace(",", ""))) > 0:
        raise argparse.ArgumentTypeError("the figure must be above 0")
    return figure


if __name__ == "__main__":
    main()
