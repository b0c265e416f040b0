"""Random histories of a real daemon and real clients, checked against the promises.

docs/testing.md says how to run them, and how to add a step or a check.
"""
