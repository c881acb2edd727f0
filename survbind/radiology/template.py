"""Where the regions lie on a typical frontal radiograph, for users who have no boxes.

The layout is model-drawn from anatomy. It is fitted to no annotations.
"""

import numpy as np

from survbind.radiology.regions import REGIONS

_LAYOUT = {
    "right lung": (0.13, 0.11, 0.47, 0.74),
    "right upper lung zone": (0.19, 0.11, 0.47, 0.34),
    "right mid lung zone": (0.16, 0.34, 0.46, 0.49),
    "right lower lung zone": (0.13, 0.49, 0.45, 0.74),
    "right hilar structures": (0.33, 0.32, 0.46, 0.50),
    "right apical zone": (0.24, 0.11, 0.47, 0.23),
    "right costophrenic angle": (0.09, 0.68, 0.19, 0.78),
    "right hemidiaphragm": (0.13, 0.63, 0.47, 0.75),
    "left lung": (0.53, 0.11, 0.87, 0.76),
    "left upper lung zone": (0.53, 0.11, 0.81, 0.34),
    "left mid lung zone": (0.54, 0.34, 0.84, 0.49),
    "left lower lung zone": (0.55, 0.49, 0.87, 0.76),
    "left hilar structures": (0.54, 0.31, 0.67, 0.49),
    "left apical zone": (0.53, 0.11, 0.76, 0.23),
    "left costophrenic angle": (0.81, 0.70, 0.91, 0.80),
    "left hemidiaphragm": (0.53, 0.66, 0.87, 0.77),
    "trachea": (0.45, 0.06, 0.55, 0.38),
    "spine": (0.44, 0.02, 0.56, 0.98),
    "right clavicle": (0.16, 0.15, 0.46, 0.26),
    "left clavicle": (0.54, 0.15, 0.84, 0.26),
    "aortic arch": (0.50, 0.26, 0.61, 0.36),
    "mediastinum": (0.39, 0.19, 0.72, 0.70),
    "upper mediastinum": (0.42, 0.19, 0.62, 0.43),
    "svc": (0.41, 0.26, 0.50, 0.44),
    "cardiac silhouette": (0.39, 0.43, 0.72, 0.70),
    "cavoatrial junction": (0.40, 0.43, 0.50, 0.52),
    "right atrium": (0.39, 0.52, 0.50, 0.69),
    "carina": (0.465, 0.33, 0.535, 0.39),
    "abdomen": (0.12, 0.65, 0.88, 0.98),
}
TEMPLATE = np.array([_LAYOUT[region] for region in REGIONS], dtype=np.float32)
