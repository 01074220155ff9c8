"""The growth table: each kind of work at its usual size and at ten times that."""
