"""`gradcase try`: a user's own script on several releases."""
