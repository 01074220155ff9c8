"""What the end-to-end tests use to start real programs and to talk to them."""
