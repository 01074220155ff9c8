from pathlib import Path

import pytest
from coracle import CoracleError, Exploration, explore
from coracle._command import program

CRASH_AFTER_FIRST_WRITE = "crash:1:patch:1:ConfigMap/app/first"
# Creates two ConfigMaps once `input` exists, unless the one named by its second argument exists already. If that is
# `first`, a crash between the two writes loses `second` for good.
CONTROLLER = """
coracle=$1
create() { echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1, namespace: app}}" | "$coracle" object apply; }
"$coracle" object watch configmap/input 1h | while read -r _; do
  "$coracle" object get "configmap/$2 -n app" || { create first && create second; }
done
"""


@pytest.fixture(autouse=True)
def files(tmp_path: Path) -> None:
    (tmp_path / "the controller.sh").write_text(CONTROLLER)
    (tmp_path / "namespace.yaml").write_text("{apiVersion: v1, kind: Namespace, metadata: {name: app}}")
    (tmp_path / "step.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: input}}")


def replay(folder: Path, proof: str, trial: str) -> Exploration:
    """Replays one trial against CONTROLLER, which takes the ConfigMap `proof` as proof that its work is done."""
    return explore(
        ["sh", folder / "the controller.sh", program(), proof],
        folder / "step.yaml",
        manifests=folder / "namespace.yaml",
        replay=trial,
        flags=["--patience=3s"],
    )


def test_a_replay_fails_with_the_bug_and_passes_with_its_fix(tmp_path: Path) -> None:
    buggy = replay(tmp_path, "first", CRASH_AFTER_FIRST_WRITE)
    [finding] = buggy.findings
    assert (finding.replay, finding.pattern) == (CRASH_AFTER_FIRST_WRITE, "crash")
    assert finding.differences[0].object == "ConfigMap/app/second"
    with pytest.raises(AssertionError, match=finding.title):
        buggy.assert_no_findings()

    fixed = replay(tmp_path, "second", finding.replay)
    fixed.assert_no_findings()
    assert fixed.runs > 1 and not fixed.not_reached


def test_a_replay_that_is_not_reached_does_not_pass(tmp_path: Path) -> None:
    exploration = replay(tmp_path, "second", "crash:1:patch:1:ConfigMap/app/absent")
    assert not exploration.findings and exploration.not_reached[0].reason
    with pytest.raises(AssertionError, match="checked nothing"):
        exploration.assert_no_findings()


def test_an_exploration_that_cannot_run_is_an_error_that_says_why(tmp_path: Path) -> None:
    with pytest.raises(CoracleError, match="out of 42 cheeses") as raised:
        explore("echo out of $((6 * 7)) cheeses; exit 3", tmp_path / "step.yaml")
    assert "Learning" not in str(raised.value)
    with pytest.raises(CoracleError, match="absent"):
        explore("true", "-absent.yaml")
    with pytest.raises(CoracleError, match="Ctrl-C"):
        explore("true", tmp_path / "step.yaml", flags=["--keep"])
