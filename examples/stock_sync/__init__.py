"""StockSync: keeps a warehouse's API told of the catalog's stock.

Add `stock_sync` to SHOP_MODULES, run `shop migrate`, and set `stock_sync_url`
and `stock_sync_token` with `shop setting set`.
"""
