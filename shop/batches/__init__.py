"""Jobs that belong together, and the one that follows them."""
