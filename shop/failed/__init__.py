"""Jobs that used up their attempts.

They live in SQL whichever broker carried them. A job may have half run before
it failed, so its actor must be safe to repeat.
"""
