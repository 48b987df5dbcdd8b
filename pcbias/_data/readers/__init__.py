"""Reads a source into `Part`s: labelled examples whose inputs are decoded only once chosen.

Data moves through three steps, in one direction.

1. `formats/` has a file for each format, in which a library makes Arrow columns or arrays.
2. `columns.py` gives a table's columns their roles, and `rows.py` makes examples of its rows.
3. `_data/assemble.py` chooses the classes and splits, and makes the `Dataset`.

`paths.py` works out which format a file or a folder has. `images.py` decodes the images of any.
"""
