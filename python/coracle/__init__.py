"""A Kubernetes cluster for each test."""

from coracle import _stubs
from coracle._clock import Clock
from coracle._cluster import Cluster
from coracle._command import CoracleError
from coracle._controls import Controls, connect
from coracle._explore import Difference, Exploration, Finding, Trial, explore
from coracle._faults import FaultStatus, JournalEntry

__all__ = [
    "Clock",
    "Cluster",
    "Controls",
    "CoracleError",
    "Difference",
    "Exploration",
    "FaultStatus",
    "Finding",
    "JournalEntry",
    "Trial",
    "connect",
    "explore",
]

_stubs.install_finder()
