"""Object stores. The module of each needs its extra, so none is imported here."""
