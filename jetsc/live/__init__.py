"""Live input for `jetsc stream`. docs/live.md is the reference.

Lines become `records`, then `messages`. `repeats` drops those that were counted already, `runs`
says which run each of the rest is in, and `tracks` makes a run's samples for the `processor`.
"""
