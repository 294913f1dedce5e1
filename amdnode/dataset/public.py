"""What is known of the public collections beyond their tables, by the name that the `dataset` column gives them."""

# Columns that must not be trained on.
UNRELIABLE = {
    "diaretdb1": ("mask", "mask_values"),  # loose regions, not outlines
    "eyepacs": ("eye",),  # many of its images are inverted
}
# Standardised rows to add to a collection's layers, so that all follow one line: the middle of the RPE, and Bruch's
# membrane where the experts of `hcms` drew it.
_HIGH_MEMBRANE = {"bm": 0.8}
LAYER_OFFSETS_PX = {
    "duke-amd": _HIGH_MEMBRANE | {"rpe": 5.2},
    **dict.fromkeys(("duke-dme", "kermany", "kermany-more", "kermany-oct5k", "oct-c8", "oct5k"), _HIGH_MEMBRANE),
}
# Collections whose scans of oedema and of wet AMD were mostly aimed at the fovea.
FOVEAL_CUTS = ("kermany", "kermany-more", "oct-c8", "octdl")
