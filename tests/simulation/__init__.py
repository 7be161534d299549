"""The guarantees of docs/guarantees.md, checked against sequences that Hypothesis draws.

`machine` takes the steps, `guarantees` judges them, and `host` is the shop's own code.
Only `seam` knows anything that is private to the package.
"""
