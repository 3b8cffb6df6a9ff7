"""The warden: the parent of a confined script. It restricts and watches it, and ends all that it starts.

It guards against what ordinary programs do, and not against one that is written to escape.
"""
