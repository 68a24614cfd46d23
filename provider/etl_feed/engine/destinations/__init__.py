"""Where a delivery goes."""
