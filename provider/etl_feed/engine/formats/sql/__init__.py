"""SQL scripts, with a module for each dialect."""
