"""Inferring how to read a table. Each guess sets a field of a `Schema`, or raises `Ambiguous`."""
