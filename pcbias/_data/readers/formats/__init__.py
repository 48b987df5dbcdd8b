"""One file for each format. Each gives a `Table`, or the inputs and labels of a `Part`."""
