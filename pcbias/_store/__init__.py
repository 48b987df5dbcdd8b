"""The only code that knows how results are laid out on disk. Start at `Store`, in store.py."""
