"""Network-epochs per second, against the loops a researcher would write and the machine's limit."""
