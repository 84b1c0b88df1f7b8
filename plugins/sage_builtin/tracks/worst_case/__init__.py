"""The worst-case track: a battery of attacks on each system itself."""
