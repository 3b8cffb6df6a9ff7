"""The matrix as one HTML file. Its styles and scripts are in source/."""
