"""Recurring tasks. They never travel through a queue, and no queue can start one."""
