"""What can be recorded as networks train. Each built-in measurement is the file of its name.

The files that start with an underscore are what they share with users' measurements. Start with
`_probe.py`. A store is read without torch, so these files import it inside functions.
"""
