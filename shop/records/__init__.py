"""What is known of a job beside its row in the queue. It never holds the job's arguments."""
