"""Where jobs wait, and in what form. Nothing here knows what an actor does.

The SQL table is a queue in its own right, and the waiting room of Redis and
RabbitMQ: whatever they cannot hold safely (a job in a transaction, delayed,
retried, held back, or running for long) is a row.
"""
