"""A cluster that belongs to one test."""

from coracle._faults import Faults
from coracle._objects import Objects


class Cluster(
    Objects,
    Faults,
):
    """An isolated, in-memory cluster in a child process."""
