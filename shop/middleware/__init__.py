"""What surrounds each attempt at a job. `chain.py` has the list, and the loop that calls it."""
