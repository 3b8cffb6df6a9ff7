"""The environments that cases run in: local prefixes, containers and a user's own interpreter."""
