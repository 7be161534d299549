"""Measurements and the torture run. They use the tests' scratch shops, and are not installed."""
