"""Which known bugs a user's libraries have."""
