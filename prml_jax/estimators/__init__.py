"""scikit-learn estimators and `fit_many`: validate, convert, call down and warn."""
