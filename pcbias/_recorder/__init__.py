"""Records a training loop of the user's own. Start at `recorder.py`.

model     calls the user's model in eval mode, and names it
split     reads one split of their data in batches, and keeps track of each example
dataset   makes the store's copy of the data
history   turns each epoch's outputs into the tables
undo      puts back whatever reading the model and the data has changed
"""
