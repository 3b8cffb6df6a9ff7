"""What host and guest exchange: findings, records and settings. Nothing here imports torch."""
