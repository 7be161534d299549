"""Imports and exports. A transfer is a row, one file, and one job on the heavy queue."""
