"""The ways to take a step of training. Each gives what a plain autograd loop would."""
