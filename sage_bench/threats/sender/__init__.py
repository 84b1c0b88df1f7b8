"""A sender edits its own packets, and a meter turns packets into features."""
