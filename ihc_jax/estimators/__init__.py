"""scikit-learn estimators. They validate, encode labels and call the core."""
