"""`gradcase run` and `pytest cases`."""
