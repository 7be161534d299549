"""Seeing what waits, finding what is wrong, and telling someone."""
