"""The files of `cargo xtask dist`, used outside the checkout with no Rust on PATH.

They are made from the debug program, unless CORACLE_DIST names the folder of a release that is already built.
"""

import functools
import hashlib
import os
import shutil
import sys
import tarfile
import threading
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from harness.programs import EXAMPLES, Processes, installed, run, run_failing, try_run
from test_envtest import Environment

from tools.launcher import ROOT, built

DIST_SECONDS = 600
WEB = EXAMPLES / "walkthroughs/web.yaml"
ROLLOUT = ("rollout", "status", "deployment/web", "--timeout=60s")


@dataclass
class Release:
    dir: Path
    url: str

    def file(self, pattern: str) -> Path:
        [found] = self.dir.glob(pattern)
        return found


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Release]:
    """A release, and a server on loopback from which to download it."""
    target = tmp_path_factory.mktemp("target")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=target / "dist")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        if given := os.environ.get("CORACLE_DIST"):
            shutil.copytree(given, target / "dist")
            flags = ["--reindex"]
        else:
            # Symbols would make up most of the time that compressing takes.
            run(installed("strip"), "-o", target / "stripped", built("coracle"))
            flags = ["--program", str(target / "stripped")]
        settings = {"CARGO_TARGET_DIR": str(target), "CORACLE_DOWNLOAD_URL": url, "GZIP": "-1"}
        settings["CARGO_MANIFEST_DIR"] = str(ROOT / "crates/xtask")
        done = try_run(built("xtask"), "dist", *flags, env=settings, timeout=DIST_SECONDS)
        assert done.returncode == 0, done.stderr
        threading.Thread(target=server.serve_forever).start()
        yield Release(target / "dist", url)
        server.shutdown()


@pytest.fixture(autouse=True)
def new_user(release: Release, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Gives the test an empty home to work in, and a PATH with only the system's programs and kubectl."""
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/kubectl").symlink_to(installed("kubectl"))
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CORACLE_BIN", raising=False)
    monkeypatch.chdir(tmp_path)


def download(url: str) -> bytes:
    with urllib.request.urlopen(url) as response:
        return response.read()


def test_the_checksums_cover_every_file(release: Release, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(release.dir)
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS").splitlines()
    assert checked == [f"{name}: OK" for name in sorted(os.listdir()) if name != "SHA256SUMS"]
    assert len(checked) == 7


def test_the_piped_install_script_gives_a_program_that_runs_a_deployment(release: Release, tmp_path: Path) -> None:
    printed = run("sh", stdin=download(f"{release.url}/install.sh").decode())
    assert f"Add {tmp_path}/.local/bin to your PATH" in printed
    assert os.listdir(tmp_path / ".local/bin") == ["coracle"]
    assert "rolled out" in run(tmp_path / ".local/bin/coracle", "run", "-f", WEB, "--", "kubectl", *ROLLOUT)


def test_the_install_script_keeps_the_old_program_if_anything_is_wrong(release: Release, tmp_path: Path) -> None:
    mirror = tmp_path / "a mirror"
    mirror.mkdir()
    shutil.copy(release.dir / "install.sh", mirror)
    archive = mirror / release.file("coracle-*.tar.gz").name
    archive.write_text("damaged")
    (tmp_path / "tools/coracle").write_text("old")
    install = functools.partial(run_failing, "sh", mirror / "install.sh", "--to", "tools")

    assert f"cannot get {mirror}/SHA256SUMS" in install()
    (mirror / "SHA256SUMS").write_text("<html>Sign in</html>")
    assert "lists no archive for linux-" in install()
    (mirror / "SHA256SUMS").write_text((release.dir / "SHA256SUMS").read_text(), newline="\r\n")
    assert f"{archive.name} does not match its checksum" in install()
    assert "cannot get" in install("--from", f"{release.url}/absent")
    assert "not part of a release" in run_failing("sh", ROOT / "install.sh")
    assert (tmp_path / "tools/coracle").read_text() == "old"


def test_the_archives_completions_offer_the_visible_commands(release: Release, tmp_path: Path) -> None:
    run("tar", "-xzf", release.file("coracle-*.tar.gz"), "--strip-components=1", "--exclude=coracle")
    assert sorted(os.listdir("completions")) == ["_coracle", "coracle.bash", "coracle.fish"]
    script = '. completions/coracle.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))'
    script += '; _coracle coracle "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    commands = run("bash", "-c", script, "bash", "coracle", "").split()
    assert "explore" in commands and "hold" not in commands
    assert run("bash", "-c", script, "bash", "coracle", "up", "--api-on").split() == ["--api-only"]


def test_the_wheel_runs_a_deployment(release: Release, tmp_path: Path) -> None:
    wheel = release.file("coracle-*-py3-none-manylinux*.whl")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-compile", wheel)
    test = """if True:
        import coracle, sys
        with coracle.Cluster(manifests=sys.argv[1]) as cluster:
            cluster.wait_for("deployment/web", lambda web: web["status"]["readyReplicas"] == 6)"""
    run(python, "-c", test, WEB)


def test_the_index_leads_to_programs_that_envtest_can_run(
    release: Release, processes: Processes, tmp_path: Path
) -> None:
    releases = yaml.safe_load(download(f"{release.url}/envtest-releases.yaml"))["releases"]
    assert [version.rpartition(".")[0] for version in releases] == ["v1.34", "v1.35", "v1.36"]
    version = max(releases)
    [(name, archive)] = releases[version].items()
    assert name in (f"envtest-{version}-linux-amd64.tar.gz", f"envtest-{version}-linux-arm64.tar.gz")
    Path(name).write_bytes(download(archive["selfLink"]))
    assert hashlib.sha512(Path(name).read_bytes()).hexdigest() == archive["hash"]

    # Like controller-runtime, this takes only regular files, and drops their folders and their write permission.
    assets = tmp_path / "some assets"
    assets.mkdir()
    with tarfile.open(name, "r|gz") as members:
        for member in filter(tarfile.TarInfo.isreg, members):
            contents = members.extractfile(member)
            assert contents
            (file := assets / Path(member.name).name).write_bytes(contents.read())
            file.chmod(member.mode & 0o555)

    envtest = Environment(processes, tmp_path, assets)
    envtest.start()
    assert envtest.json("/version")["gitVersion"].startswith(f"{version}+coracle")
    assert [each.stop() for each in (envtest.apiserver, envtest.etcd)] == [0, 0]

    assert "Client Version" in run("kubectl", "version", "--client", env={"PATH": f"{assets}:{tmp_path}/tools"})
    assert "install kubectl on PATH" in run_failing(assets / "kubectl", env={"PATH": str(assets)})


def test_the_action_sets_up_later_steps(release: Release, tmp_path: Path) -> None:
    [step] = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    files = {f"GITHUB_{name}": str(tmp_path / name) for name in ("PATH", "ENV", "OUTPUT")}
    runner = {"GITHUB_ACTION_PATH": str(ROOT), "GITHUB_SERVER_URL": f"file://{tmp_path}", "RUNNER_TEMP": str(tmp_path)}
    inputs = {"ACTION_REPOSITORY": "an/owner", "ACTION_REF": "v7.8.9", "INPUT_ENVTEST": "true"}
    (tmp_path / "an/owner/releases/download").mkdir(parents=True)
    (tmp_path / "an/owner/releases/download/v7.8.9").symlink_to(release.dir)
    run("sh", "-c", step["run"], env=dict.fromkeys(step["env"], "") | files | runner | inputs)

    outputs = dict(line.split("=", 1) for line in Path("OUTPUT").read_text().splitlines())
    assert run(Path(Path("PATH").read_text().strip(), "coracle"), "--version") == f"coracle {outputs['version']}\n"
    assert Path("ENV").read_text() == f"KUBEBUILDER_ASSETS={outputs['kubebuilder-assets']}\n"
    assert "Coracle" in run(Path(outputs["kubebuilder-assets"], "kube-apiserver"), "--version")
