"""What is fitted by search or by gradient: folds, calibration, NCA, ensembles and kernels."""
