"""What runs came to: verdicts, the files that keep them, and the matrix."""
