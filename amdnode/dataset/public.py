"""Columns of the public collections that must not be trained on, by the name that the `dataset` column gives them."""

UNRELIABLE = {
    "diaretdb1": ("mask", "mask_values"),  # loose regions, not outlines
    "eyepacs": ("eye",),  # many of its images are inverted
}
