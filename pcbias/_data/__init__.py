"""Datasets, their spectra and their transforms. Arrays in, arrays out."""
