"""What an experiment is made of: its declaration, claims, findings and other outputs."""
