"""Sends generated objects to two API servers as dry runs, and lists where their answers differ."""
