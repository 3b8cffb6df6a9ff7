"""The lock files: what they hold and how they are found."""
