"""What an experiment is made of: evidence, claims and outputs."""
