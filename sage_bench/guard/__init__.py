"""Guards: a scored system as one file. Only `export` and `origin` need torch."""
