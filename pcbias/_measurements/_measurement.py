from pcbias._measurements import _stored

Tidy = object  # moved


def exploded(columns, **first):  # moved
    return lambda files, _: _stored.exploded(files, columns, **first)
