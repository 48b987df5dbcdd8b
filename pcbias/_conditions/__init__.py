"""What a sweep asks for, as plain values: settings, data, grids and users' code."""
