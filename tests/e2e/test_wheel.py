"""The Python package, as a user gets it."""

import sys
from pathlib import Path

from harness.programs import EXAMPLES, run, try_run

from tools.launcher import ROOT, built

KOPF = EXAMPLES / "operator-python"
INSTALL_SECONDS = 600


def test_the_wheel_tests_the_kopf_operator_from_a_fresh_environment(tmp_path: Path) -> None:
    def pip(*arguments: str | Path) -> None:
        done = try_run(sys.executable, "-m", "pip", *arguments, env=reuse, timeout=INSTALL_SECONDS)
        assert done.returncode == 0, done.stdout + done.stderr

    reuse = {"CORACLE_BIN": str(built("coracle"))}
    bundled = {"CORACLE_BIN": ""}
    programs = tmp_path / "venv/bin"
    pip("wheel", "--wheel-dir", tmp_path, ROOT / "python")
    [wheel] = tmp_path.glob("*.whl")
    assert not wheel.name.endswith("-any.whl")
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip("--python", programs / "python", "install", "--no-compile", wheel, "pytest", "-r", KOPF / "requirements.txt")

    assert run(programs / "coracle", "--version", env=bundled).split() == wheel.name.split("-")[:2]
    assert "1 passed" in run(programs / "pytest", "--strict-markers", "-p", "no:cacheprovider", KOPF, env=bundled)
