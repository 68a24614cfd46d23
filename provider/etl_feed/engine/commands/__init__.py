"""What people ask for beside a run: looking, repairing and tidying."""
