"""Runs `coracle-bench` against control planes that it starts. Linux only."""
