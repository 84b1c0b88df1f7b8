"""Finding methods, and reading their parameters."""
