"""Reads a store into studies and ensembles, and computes the derived tables from them."""
