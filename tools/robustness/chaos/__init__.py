"""Kills, pauses and partitions the components under load, and checks every state that the cluster went through."""
