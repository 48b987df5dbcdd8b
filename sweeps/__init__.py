"""The built-in experiments, one declaration to a file."""
