"""The queue in the `shop_jobs` table, which is also the waiting room of the other brokers."""
