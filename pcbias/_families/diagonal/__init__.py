"""Deep LDA: a diagonal linear network trained on the Rayleigh quotient, in numpy and float64.

Shapes: M members, L layers, d features, B examples.
"""
