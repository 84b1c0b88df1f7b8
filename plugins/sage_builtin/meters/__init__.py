"""Flow meters: what their columns measure, and how they write their files.

Guards load the quirks of files from here, so nothing imports torch before it is called.
"""
