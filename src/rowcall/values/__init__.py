"""Exact values, and columns that hold them."""
