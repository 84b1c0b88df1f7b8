"""Boosted trees that are trained on the worst case of each row's box."""
