"""Tree ensembles that the harness runs itself, and so can bound."""
