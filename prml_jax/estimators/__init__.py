"""The scikit-learn classes: parameters, attributes and warnings. `families` does the work."""
