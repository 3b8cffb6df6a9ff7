"""What goes into a user's script for `explain`, `fix` and `try`: it seeds, stops and reports."""
