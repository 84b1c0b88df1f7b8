"""How flow meters write their files. Guards load these, so they import no torch."""
