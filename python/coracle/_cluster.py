"""A cluster that belongs to one test."""

from coracle._objects import Objects


class Cluster(
    Objects,
):
    """An isolated, in-memory cluster in a child process."""
