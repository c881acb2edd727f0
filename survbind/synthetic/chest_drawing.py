"""A drawn frontal chest. Each structure is drawn from its region's box, so the boxes are exact."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from survbind.radiology.regions import REGIONS
from survbind.radiology.template import TEMPLATE


@dataclass(frozen=True)
class Findings:
    """What is abnormal in a chest. A side is the patient's, and is empty for no such finding."""

    lesion_side: str
    lesion_zone: str
    lesion_extent: float  # from 0 to 1
    cardiomegaly: bool
    effusion_side: str


def draw_boxes(random: np.random.Generator, findings: Findings) -> np.ndarray:
    """One patient's anatomy: the template, reshaped, scaled and moved."""
    boxes = TEMPLATE.astype(float)
    x, y = boxes[:, 0::2], boxes[:, 1::2]
    # The lungs' width, the hila's height and the depth of the breath vary apart.
    outer = random.uniform(-0.02, 0.02, 2)
    x[:] = np.interp(x, [0, 0.13, 0.5, 0.87, 1], [0, 0.13 + outer[0], 0.5, 0.87 + outer[1], 1])
    hila, bases = 0.4 + random.uniform(-0.02, 0.02), 0.7 + random.uniform(-0.05, 0.04)
    y[:] = np.interp(y, [0, 0.11, 0.4, 0.7, 1], [0, 0.11, hila, bases, 1])
    widening = random.uniform(-0.025, 0.01) + 0.085 * findings.cardiomegaly
    for region in ("cardiac silhouette", "mediastinum", "right atrium"):
        x[REGIONS.index(region)] += [-0.6 * widening, widening * (region != "right atrium")]
    for axis in (x, y):
        axis[:] = 0.5 + (axis - 0.5) * random.uniform(0.84, 1.04) + random.uniform(-0.06, 0.06)
    return boxes.clip(0, 1)


def draw_chest(
    random: np.random.Generator, boxes: np.ndarray, findings: Findings, size: int
) -> np.ndarray:
    """The radiograph, as uint8 with bone white."""
    canvas = _Canvas(boxes, size)
    u, v = canvas.within("abdomen")
    top = canvas.within("right lung")[1]
    shoulders = canvas.edge((top + 1.14 - 0.12 * u**2) / 4)
    neck = canvas.edge((0.26 - np.abs(u)) / 3)
    canvas.paint(canvas.edge((1.14 - np.abs(u)) / 3) * np.maximum(shoulders, neck), 0.52)
    canvas.paint(canvas.blob("abdomen", 6), 0.66)
    for side in ("right", "left"):
        _draw_lung(random, canvas, findings, side)
    for region, grey, squareness in (
        ("upper mediastinum", 0.66, 5),
        ("svc", 0.6, 4),
        ("cardiac silhouette", 0.76, 2.3),
        ("right atrium", 0.72, 2.5),
        ("aortic arch", 0.8, 2),
    ):
        canvas.paint(canvas.blob(region, squareness), grey)
    discs = np.cos(14 * np.pi * canvas.within("spine")[1]) > 0.8
    canvas.pixels += canvas.blob("spine", 20) * (0.12 - 0.06 * discs)
    u, v = canvas.within("trachea")
    fork = 5 * np.maximum(v - 0.8, 0) * 0.7
    canvas.pixels -= 0.25 * canvas.blob("trachea", 20) * np.exp(-(((np.abs(u) - fork) / 0.35) ** 2))
    for side, slope in (("right", 0.7), ("left", -0.7)):
        u, v = canvas.within(f"{side} clavicle")
        canvas.pixels += 0.22 * (np.abs(u) < 1) * np.exp(-(((v - slope * u) / 0.25) ** 2))
    exposed = canvas.pixels.clip(0, 1) ** random.uniform(0.85, 1.15)
    noisy = exposed + 0.012 * random.standard_normal(exposed.shape)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)


class _Canvas:
    def __init__(self, boxes: np.ndarray, size: int) -> None:
        self.boxes, self.size = boxes, size
        self.y, self.x = (np.mgrid[:size, :size] + 0.5) / size
        self.pixels = np.full((size, size), 0.04)

    def within(self, region: str) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's position, in coordinates that run from -1 to 1 across the region's box."""
        x1, y1, x2, y2 = self.boxes[REGIONS.index(region)]
        return (2 * self.x - x1 - x2) / (x2 - x1), (2 * self.y - y1 - y2) / (y2 - y1)

    def edge(self, depth: np.ndarray) -> np.ndarray:
        """A mask that rises from 0 to 1 where `depth`, a fraction of the image, passes zero."""
        return expit(depth / 0.004)

    def blob(self, region: str, squareness: float) -> np.ndarray:
        """The rounded shape that fills a box: an ellipse at 2, and squarer above that."""
        u, v = self.within(region)
        radius = (np.abs(u) ** squareness + np.abs(v) ** squareness) ** (1 / squareness)
        return self.edge((1 - radius) / 10)

    def paint(self, mask: np.ndarray, grey: float) -> None:
        self.pixels += mask * (grey - self.pixels)


def _draw_lung(random: np.random.Generator, canvas: _Canvas, findings: Findings, side: str) -> None:
    u, v = canvas.within(f"{side} lung")
    outward = -u if side == "right" else u
    # The chest wall curves in towards the apex, and the diaphragm's dome cuts off the base.
    across = np.where(outward > -0.45, (outward + 0.45) / 1.45, (outward + 0.45) / 0.55)
    wall = 1 - (np.abs(across) ** 2.6 + np.abs(np.minimum(v - 0.6, 0) / 1.6) ** 2.6) ** (1 / 2.6)
    dome = 0.68 + 0.32 * ((outward + 0.2) / 1.2) ** 2
    lung = canvas.edge(wall / 5) * canvas.edge((dome - v) / 3)
    canvas.paint(lung, 0.16)
    ribs = np.cos(7 * np.pi * (v - 0.14 * (outward + 0.4) ** 2)) > 0.45
    vessels = gaussian_filter(random.standard_normal(u.shape), canvas.size / 100)
    canvas.pixels += lung * (0.06 * ribs + 0.015 * vessels / vessels.std())
    hilum_u, hilum_v = canvas.within(f"{side} hilar structures")
    canvas.pixels += 0.16 * lung * np.exp(-2 * (hilum_u**2 + hilum_v**2))
    if findings.effusion_side == side:
        canvas.paint(lung * canvas.edge((v - 0.58 + 0.14 * (outward + 0.2) ** 2) / 4), 0.62)
    if findings.lesion_side == side:
        height = {"upper": -0.45, "mid": -0.05, "lower": 0.3}[findings.lesion_zone]
        # Low in the lung it lies further out, where the heart does not hide it.
        centre = np.array([0.15 + 0.55 * height, height]) + random.uniform(-0.06, 0.06, 2)
        distance = np.hypot(outward - centre[0], 1.8 * (v - centre[1]))
        radius = 0.2 + 0.65 * findings.lesion_extent
        canvas.paint(lung * expit((radius - distance) / 0.05), 0.82)
