"""What every other package uses. Each module names its subject."""
