"""Kills and pauses API servers under concurrent clients, and checks everything that the clients saw.

    python3 -m tools.robustness --kills 200 --pauses 20
    python3 -m tools.robustness --etcd
    python3 -m tools.robustness --kubeconfig FILE --server HOST:PORT --server HOST:PORT \\
        --kill 'docker kill api$1' --start 'docker start api$1' \\
        --pause 'docker pause api$1' --resume 'docker unpause api$1'

Without --kubeconfig it runs $CORACLE_BIN/coracle-apiserver on a temporary folder, which it keeps if a check fails.
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tools.launcher import RunError, built, free_port

from .checks import CHECKS, check
from .connection import Credentials
from .history import PUTS, Fault, History
from .replicated import Etcd, Replicas
from .run import RunOptions, run
from .servers import ChildServers, ExternalServers
from .timeline import Timeline

MAX_VIOLATIONS_SHOWN = 5


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("robustness", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in vars(RunOptions()).items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"by default {default}")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the history to this file")
    parser.add_argument("--check", type=Path, metavar="FILE", help="only check a history that was saved")
    parser.add_argument("--etcd", action="store_true", help="run two API servers on three etcd members")
    parser.add_argument(
        "--kubeconfig", type=Path, metavar="FILE", help="an administrator's kubeconfig, for servers that already run"
    )
    parser.add_argument(
        "--server",
        action="append",
        metavar="HOST:PORT",
        help="a server's address; by default the one in the kubeconfig",
    )
    for action in ("kill", "start", "pause", "resume"):
        parser.add_argument(f"--{action}", metavar="COMMAND", help=f"how to {action} server number $1")
    options = parser.parse_args()
    for count, needs in (("kills", ("kill", "start")), ("pauses", ("pause", "resume"))):
        if options.kubeconfig and getattr(options, count) and not all(getattr(options, each) for each in needs):
            parser.error(f"--kubeconfig needs --{needs[0]} and --{needs[1]}, or --{count} 0")
    return options


def show(fault: Fault) -> None:
    print(f"{fault.kind} of server {fault.server + 1}: writes resumed in {fault.outage:.2f} s", file=sys.stderr)


def record(options: argparse.Namespace, folder: Path) -> History:
    run_options = RunOptions(**{name: getattr(options, name) for name in vars(RunOptions())})
    if options.kubeconfig:
        credentials = Credentials.read(options.kubeconfig)
        hooks = ExternalServers(options.kill, options.start, options.pause, options.resume)
        return run(run_options, options.server or [credentials.address], credentials, hooks, show)
    if options.etcd:
        with Etcd(folder / "etcd") as etcd, Replicas(folder, [etcd.flags("/coracle")] * 2) as replicas:
            return run(run_options, replicas.addresses, replicas.credentials, replicas, show)
    command = [str(built("coracle-apiserver")), f"--dir={folder / 'cluster'}", f"--port={free_port()}"]
    with ChildServers([command], folder) as servers:
        servers.start(0)
        credentials = servers.wait_for_kubeconfig(folder / "cluster/kubeconfig")
        return run(run_options, [credentials.address], credentials, servers, show)


def summary(history: History) -> str:
    timeline = Timeline(history)
    faults = Counter(fault.kind for fault in history.faults)
    writes = Counter(each.outcome for each in history.operations if each.verb in (*PUTS, "delete"))
    landed = sum(each.outcome == "unknown" and mark in timeline.written for mark, each in timeline.puts.items())
    longest = max((fault.outage for fault in history.faults), default=0)
    events = sum(len(each.events) for each in history.watches)
    expired = Counter(w.end for w in history.watches)
    return (
        f"{faults['kill']} kills and {faults['pause']} pauses; the longest outage was {longest:.2f} s\n"
        f"{len(history.operations)} operations; {writes['ok']} writes acknowledged, {writes['unknown']} of unknown"
        f" outcome, of which {landed} were seen later; {len(timeline.holes)} revisions that nobody saw\n"
        f"{len(history.watches)} watches with {events} events; {expired['expired']} ended with 410"
    )


def main() -> int:
    options = arguments()
    folder = Path(tempfile.mkdtemp(prefix="robustness-"))
    try:
        history = History.load(options.check) if options.check else record(options, folder)
    except (RunError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if options.save:
        history.save(options.save)
    print(summary(history))
    violations = check(history)
    for name in (each.__name__ for each in CHECKS):
        found = violations.get(name, [])
        print(f"{name}: {f'{len(found)} violations' if found else 'ok'}", *found[:MAX_VIOLATIONS_SHOWN], sep="\n  ")
    if violations and not options.check:
        history.save(folder / "history.json")
        print(f"the history is in {folder}")
    else:
        shutil.rmtree(folder)
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
