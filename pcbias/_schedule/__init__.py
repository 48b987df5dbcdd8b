"""Runs blocks of members through Ray Tune. The only importer of Ray."""
