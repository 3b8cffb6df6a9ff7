"""The one way to start a guest: in any environment, with any instrument."""
