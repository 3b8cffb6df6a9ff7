"""The instrument of `gradcase fix`: a run of a user's script that is seeded, bounded and leaves no trace."""
