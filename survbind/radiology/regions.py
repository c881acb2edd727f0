"""The 29 anatomical regions of Chest ImaGenome, and the five sections of a report.

Right is the patient's right, which is the image's left. Boxes are `[..., 29, 4]` arrays of
`x1, y1, x2, y2` as fractions of the image's width and height, with NaN for a region that has none.
"""

_OF_EACH_SIDE = (
    "lung",
    "upper lung zone",
    "mid lung zone",
    "lower lung zone",
    "hilar structures",
    "apical zone",
    "costophrenic angle",
    "hemidiaphragm",
)
REGIONS = (
    *(f"{side} {part}" for side in ("right", "left") for part in _OF_EACH_SIDE),
    "trachea",
    "spine",
    "right clavicle",
    "left clavicle",
    "aortic arch",
    "mediastinum",
    "upper mediastinum",
    "svc",
    "cardiac silhouette",
    "cavoatrial junction",
    "right atrium",
    "carina",
    "abdomen",
)
SECTIONS = ("lungs", "pleura", "heart", "bones", "impression")
