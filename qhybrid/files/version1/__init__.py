"""The hashes by which version 1 of each format identified stored results.

A hash cannot be migrated, so these rules are kept to find what release 0.1.0 stored. They are
frozen: no rule may depend on a field, a default or a `repr` that a later release can change.
"""
