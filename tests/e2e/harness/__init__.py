"""Real programs, started and ended by the tests."""
