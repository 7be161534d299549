"""`shop consume`: sources that claim and settle, a buffer, and the threads that run jobs."""
