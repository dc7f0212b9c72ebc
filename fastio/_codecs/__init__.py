"""Stored bytes to Python values, and back where a classic writer needs it.

A decoder does not know where its bytes came from, so its errors have a cause but no file.
"""
