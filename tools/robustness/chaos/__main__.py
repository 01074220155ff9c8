"""Kills, pauses and partitions the scheduler, the node controller, the controllers and agents under load.

    python3 -m tools.robustness.chaos --faults 200

It runs the programs in $CORACLE_BIN on a temporary folder, which it keeps if a check fails.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tools.launcher import RunError

from ..connection import RequestError
from .invariants import violations
from .run import run


def main() -> int:
    parser = argparse.ArgumentParser("chaos", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument("--faults", type=int, default=20, metavar="N")
    parser.add_argument("--elect", action="store_true", help="run two schedulers and two node controllers")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    try:
        record = run(options.seed, options.faults, options.elect, folder)
    except (RunError, RequestError) as error:
        sys.exit(f"error: {error}\nthe logs are in {folder}")
    binds = len({each.uid for each in record.changes if each.node})
    subnets = len({each.uid for each in record.changes if each.kind == "Node" and each.address})
    print("; ".join(f"{kind}: {count}" for kind, count in sorted(record.faults.items())))
    print(f"{len(record.changes)} changes, {binds} binds, {subnets} subnets given")
    print(f"converged in {record.seconds_to_converge:.1f} s")
    if found := list(violations(record.changes)):
        print(*found, f"the logs are in {folder}", sep="\n")
        return 1
    shutil.rmtree(folder)
    print("no violations")
    return 0


if __name__ == "__main__":
    sys.exit(main())
