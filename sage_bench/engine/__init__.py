"""Keyed steps, their cache, and running them here or on a cluster."""
