"""Local files, zip and PGP."""
