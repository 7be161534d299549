"""The back office. It calls the same functions as the commands, and holds no rule of its own."""
