"""The app around us: its shop, modules, settings, events, Sessions and Flask contexts."""
