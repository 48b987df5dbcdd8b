"""Compiled products of a thin matrix and a large one."""
