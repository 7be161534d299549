"""Erasing a person's address from all that we store."""
