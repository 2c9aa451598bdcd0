"""Time minigrad beside its peers, and print the tables of docs/performance.md."""

import argparse
import fnmatch
import itertools
import sys

from benchmarks import cases, report
from benchmarks.libraries import LIBRARIES
from benchmarks.race import FULL, QUICK, Race

TABLES = {"targets": cases.TARGETS, "neighbours": cases.NEIGHBOURS, "where": cases.WHERE}
SMOKE = ["tiny-mlp", "chain", "avg-pool-single", "where-10-50"]


def parse(argv):
    names = [row.name for row in cases.TARGETS + cases.NEIGHBOURS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        help=f"tables ({', '.join(TABLES)}, limits), rows ({', '.join(names)}, where-N-PERCENT) "
        "or patterns such as 'conv*'. The default is everything.",
    )
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="default: all installed")
    parser.add_argument("--quick", action="store_true", help="a few small rows, hardly timed")
    args = parser.parse_args(argv)

    args.rows = args.rows or (SMOKE if args.quick else [*TABLES, "limits"])
    known = [*TABLES, "limits", *names, *(row.name for row in cases.WHERE)]
    if unknown := [pattern for pattern in args.rows if not fnmatch.filter(known, pattern)]:
        parser.error(f"no table or row is called {unknown[0]!r}; --help lists them")
    wanted = args.libraries or LIBRARIES
    if missing := sorted({LIBRARIES[n].needs for n in wanted if not LIBRARIES[n].is_installed()}):
        message = f"{', '.join(missing)} not installed; the extra [bench] has the peers"
        if args.libraries:
            parser.error(message)
        print(message, file=sys.stderr)
    args.libraries = [name for name in wanted if LIBRARIES[name].is_installed()]
    return args


def main(argv=None):
    args = parse(argv)

    def is_chosen(*names):
        return any(fnmatch.filter(names, pattern) for pattern in args.rows)

    with Race(args.libraries, QUICK if args.quick else FULL) as race:
        parts = [report.machine()]
        for table, everything in TABLES.items():
            rows = [row for row in everything if is_chosen(table, row.name)]
            if rows and table == "where":
                parts.append(report.where(rows, race))
            elif rows:
                parts.append(report.speed(table.capitalize(), rows, race))
        if is_chosen("limits"):
            parts.append(report.limits(race, args.quick))
        for line in itertools.chain(*parts):
            print(line, flush=True)


if __name__ == "__main__":
    main()
