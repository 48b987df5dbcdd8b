"""Estimates and their intervals, from arrays."""
