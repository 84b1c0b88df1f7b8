"""From files to encoded rows: file -> table -> split -> feature space."""
