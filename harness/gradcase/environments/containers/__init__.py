"""Pinned environments in Docker or podman images."""
