"""Attacks that work on a whole search. The worst-case battery is made of them."""
