"""One template to many recipients, on a queue of its own."""
