"""The evasion track: valid changes that let malicious rows pass."""
