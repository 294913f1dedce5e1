"""A site's images, grades and outlines to a labelled folder."""
