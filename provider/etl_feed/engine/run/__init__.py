"""One run: the pipeline, its eight steps and the log. Each step is written once, for DAGs and the command line."""
