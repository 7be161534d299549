"""The jobs that every shop needs."""
