"""Fitting networks to prepared series: gradient descent, ridge heads, ensembles and tuning."""
