"""Applying objects, reading them and waiting for them."""

from coracle._command import Commands


class Objects(Commands):
    pass
