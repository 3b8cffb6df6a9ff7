"""`gradcase new`: a case from the template, or from a failing script."""
