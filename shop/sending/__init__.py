"""`shop.actor`, and what its `send` does."""
