"""A Kubernetes cluster for each test."""

from coracle._cluster import Cluster
from coracle._command import CoracleError
from coracle._faults import JournalEntry

__all__ = ["Cluster", "CoracleError", "JournalEntry"]
