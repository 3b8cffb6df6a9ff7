"""Pinned environments in the user's cache, and the installers that fill them."""
