"""A model that was trained elsewhere: its file, its inputs, and the defense that joins them."""
