"""The two promises to users: their programs keep working, and what they stored still opens."""
