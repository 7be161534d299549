"""Declaring actors, sending their jobs, and the state in which a job runs.

Decorators only record what they are given. A `Runtime` binds it to a shop's
settings, database and queues at the moment of use.
"""
