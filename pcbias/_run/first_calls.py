from pcbias._run import tryout


def note_reads(ensembles, datasets, prepare, capture):  # moved
    return tryout.note_reads(ensembles, datasets, capture)
