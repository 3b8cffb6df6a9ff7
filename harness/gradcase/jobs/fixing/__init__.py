"""`gradcase fix`: propose patches for each finding, and keep those that the reference run confirms."""
