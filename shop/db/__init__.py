"""Engines, tables and transactions. What differs between databases belongs here."""
