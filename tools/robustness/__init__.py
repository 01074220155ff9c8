"""Records what clients see while API servers are killed and paused, and checks the record."""
