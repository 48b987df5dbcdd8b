"""Writes a store's report folder: its tables, figures and page."""
