"""A cluster that runs as one process, or as a separate program for each component."""

from pathlib import Path

from harness.kubectl import Kubectl
from harness.programs import EXAMPLES, Processes, run
from tools.launcher import Argument, Process, built, free_port

NODES = ("node01", "node02", "node03")
CONTROL_PLANE = ("scheduler", "node-controller", "controllers")


class Cluster:
    def __init__(self, processes: Processes, folder: Path) -> None:
        self.processes = processes
        self.dir = folder / "cluster"
        self.kubeconfig = self.dir / "kubeconfig"
        self.kubectl = Kubectl(self.kubeconfig, folder / "kubectl-cache")
        self.port = free_port()
        self.running: dict[str, Process] = {}
        self.server_command: tuple[Argument, ...] = ()

    @property
    def server(self) -> Process:
        return self.running["server"]

    def up(self, *flags: str) -> "Cluster":
        self.server_command = (built("coracle"), "up", *flags)
        self.start_server()
        return self

    def start_separately(self, flags: dict[str, list[str]] | None = None) -> "Cluster":
        """Starts the separate programs. `flags` has further flags for each, by the component's name."""
        flags = flags or {}
        self.server_command = (built("coracle-apiserver"), *flags.get("apiserver", []))
        self.start_server()
        for component in CONTROL_PLANE:
            self.start(component, *flags.get(component, []))
        for node in NODES:
            self.start_agent(node, *flags.get("agent", []))
        self.kubectl.wait_for_nodes(len(NODES))
        return self

    def start_server(self) -> None:
        """Starts the API server, each time on the same port."""
        self.kubeconfig.unlink(missing_ok=True)
        command = (*self.server_command, f"--dir={self.dir}", f"--port={self.port}")
        self.running["server"] = self.processes.start("server", *command)
        self.server.wait_for_file(self.kubeconfig)

    def start(self, component: str, *flags: str, name: str = "", kubeconfig: Path | None = None) -> None:
        name = name or component
        kubeconfig = kubeconfig or self.dir / f"{component}.kubeconfig"
        self.running[name] = self.processes.start(
            name, built(f"coracle-{component}"), f"--kubeconfig={kubeconfig}", *flags
        )

    def start_agent(self, node: str, *flags: str, kubeconfig: Path | None = None) -> None:
        machine = (f"--hostname-override={node}", "--node-ip=127.0.0.1", "--capacity=cpu=4,memory=8Gi")
        self.start("agent", *machine, *flags, name=node, kubeconfig=kubeconfig)

    def connection(self) -> dict[str, str]:
        """The environment that examples/connection.sh gives to a gRPC client."""
        shown = run("sh", "-c", '. "$0" && env -0', EXAMPLES / "connection.sh", env=self.kubectl.env)
        return dict(pair.split("=", 1) for pair in shown.split("\0") if pair.startswith("CORACLE_"))
