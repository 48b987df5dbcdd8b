"""A condition and members in, Arrow tables out. No I/O."""
