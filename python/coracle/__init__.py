"""A Kubernetes cluster for each test."""

from coracle._cluster import Cluster
from coracle._command import CoracleError

__all__ = ["Cluster", "CoracleError"]
