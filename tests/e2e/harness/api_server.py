"""An API server without other components, called without kubectl."""

from pathlib import Path

from harness.programs import Processes
from tools.launcher import Argument, built
from tools.robustness.connection import Credentials, Json
from tools.robustness.rest import RestClient

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def command(dir: Path, *flags: str) -> list[Argument]:
    return [built("coracle-apiserver"), f"--dir={dir}", "--port=0", *flags]


class ApiServer:
    """`under` is a command that runs the server, such as strace with its flags."""

    def __init__(self, processes: Processes, dir: Path, *flags: str, under: tuple[Argument, ...] = ()) -> None:
        self.kubeconfig = dir / "kubeconfig"
        self.kubeconfig.unlink(missing_ok=True)
        self.process = processes.start("server", *under, *command(dir, *flags))
        self.process.wait_for_file(self.kubeconfig)
        self.credentials = Credentials.read(self.kubeconfig)
        self.rest = RestClient(self.credentials.address, self.credentials, timeout=90)

    def put(self, name: str, text: str = "") -> Json:
        return self.rest.call("POST", CONFIG_MAPS, {"metadata": {"name": name}, "data": {"text": text}})

    def texts(self) -> dict[str, str]:
        return {each["metadata"]["name"]: each["data"]["text"] for each in self.rest.call("GET", CONFIG_MAPS)["items"]}


def files(dir: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in dir.rglob("*") if path.is_file()}
