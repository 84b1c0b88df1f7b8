"""Formulas over columns: their language, their values and their intervals."""
