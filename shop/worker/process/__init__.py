"""A worker as a process: its parent, children, signals, probe and log."""
