"""Seeded CRDs, and sequences of operations on their objects."""
