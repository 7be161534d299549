"""Engines, tables and transactions. The only package that knows one database from another."""
