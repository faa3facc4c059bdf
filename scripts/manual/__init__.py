"""The manual's tables and pictures, written from the committed result files.

A page holds `<!-- generated: accuracy.twelve -->` and, on a later line, `<!-- end -->`. What lies
between is written by that function of this package. It takes `Files`, and returns a table, a
paragraph, or a list of them.
"""
