"""Flow control: equal jobs, order, rates, concurrency and holds."""
