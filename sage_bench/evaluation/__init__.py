"""Judging detectors: the search loop, its audit, scores, and what a track is."""
