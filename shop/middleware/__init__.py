"""What becomes of a job, decided by Dramatiq middleware.

Dramatiq logs and swallows a middleware's errors, so these fail closed. A job
arrives marked as failed, and runs only once the allow-list has cleared it. They
write nothing: they leave an outcome, and the consumer settles the job when that
outcome is safely stored.
"""
