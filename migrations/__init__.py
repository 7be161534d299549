"""Alembic histories, installed as `shop.migrations`. A released file is never edited."""
