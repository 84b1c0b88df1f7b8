"""The built-in bridges."""
