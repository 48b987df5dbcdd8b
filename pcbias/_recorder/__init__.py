"""The parts of the Recorder: its data, its reading of a model, and its place in a store."""
