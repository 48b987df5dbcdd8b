"""The only code that knows how results are laid out on disk."""
