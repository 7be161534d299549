"""Webhooks: sends a shop's events to its partners' URLs, signed as Standard Webhooks asks.

Install `standardwebhooks`, add `webhooks` to SHOP_MODULES, and run `shop migrate`. Then call
`subscribe` for each partner, and `publish` for each event. Both are in `webhooks.jobs`.
"""
