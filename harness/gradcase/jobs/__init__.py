"""One module or package for each thing that a user does. Plain arguments in, values out."""
