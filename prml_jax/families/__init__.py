"""The layer between the estimators and each model's mathematics.

A family is one kind of model with its settings, such as PPCA of rank two. It fits a batch of
datasets, applies the fits to new rows, and says how to check them. The estimators, `fit_many` and
`check_fit` leave that work to it. `protocol.Family` lists what a family must offer.
"""
