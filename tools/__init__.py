"""Programs that test and measure Coracle. Run them from the project's root, as `python3 -m tools.NAME`."""
