"""Finding a job after it was sent, wherever it is by now, and cancelling or hurrying it."""
