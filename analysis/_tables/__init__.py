"""Reads a store into studies, summaries, scores and tidy tables."""
