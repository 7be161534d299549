"""`shop consume`: Dramatiq's worker, fed in batches and in the order of the queues."""
