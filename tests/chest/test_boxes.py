import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from survbind import InputError
from survbind.data.chest.boxes import read_boxes
from survbind.data.chest.imagenome import imagenome_table
from survbind.radiology.regions import REGIONS
from survbind.radiology.template import TEMPLATE

CORNERS = ("x1", "y1", "x2", "y2")


def image(name="set/a.png", size=(200, 100)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size).save(name)
    return Path(name)


def table(*rows, more=""):
    image()
    Path("set/boxes.csv").write_text("\n".join([f"image,region,x1,y1,x2,y2{more}", *rows]))
    return Path("set/boxes.csv")


def test_pixels_become_fractions_of_each_image():
    source = table(
        "a.png,Left_Lung,100,10,204,90",
        "./b.png,carina,5,10,10,20",
        "unused.png,spine,0,0,9,9",
    )
    other, unlisted = image("set/b.png", (50, 40)), image("set/c.png")
    boxes = read_boxes(source, [other.resolve(), None, Path("set/a.png"), unlisted, other])
    expected = np.full((5, 29, 4), np.nan)
    expected[[0, 4], 27] = [0.1, 0.25, 0.2, 0.5]
    expected[2, 8] = [0.5, 0.1, 1, 0.9]
    assert boxes.dtype == np.float32
    np.testing.assert_allclose(boxes, expected)


def test_boxes_in_the_originals_pixels_are_rescaled():
    source = table(
        "a.png,right lung,200,300,1000,1500,,",
        "a.png,left lung,1000,0,2000,3000,2000,3000",
        more=",width,height",
    )
    boxes = read_boxes(source, [image()])
    np.testing.assert_allclose(boxes[0, [0, 8]], [[0.1, 0.1, 0.5, 0.5], [0.5, 0, 1, 1]])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.png,left lung,50,10,40,90", "'40' is not greater than x1"),
        ("a.png,left lung,10,10,40,", "not a coordinate"),
        ("a.png,left lungs,10,10,40,90", "Did you mean 'left lung'"),
        ("./a.png,spine,10,10,40,90", "already has a box"),
        (",left lung,10,10,40,90", "names no image"),
        ("a.png,left lung,100,10,1400,90", "200 by 100 pixels. If the image was resized"),
        ("a.png,left lung,201,10,205,90", "outside the image"),
        ("a.png,left lung,0.1,0.1,0.4,0.9", "For fractions"),
        ("a.png,left lung,10,10,40,90,0,100", "not a positive size"),
        ("a.png,left lung,10,10,40,90,300,", "not a positive size"),
        ("a.png,left lung,10,10,40,90,30,80", "Correct the box, or its `width`"),
    ],
)
def test_a_faulty_box_is_refused_by_row(row, cause):
    with pytest.raises(InputError, match=f"boxes.csv, row 3.*{cause}"):
        read_boxes(table("a.png,spine,5,5,20,50", row, more=",width,height"), [image()])


def test_sides_named_as_the_viewers_are_refused():
    source = table("a.png,left lung,10,10,90,90", "a.png,right lung,110,10,190,90")
    with pytest.raises(InputError, match=r"row 3.*right lung.*as the patient's"):
        read_boxes(source, [image()])


def test_a_source_that_is_missing_or_matches_nothing_is_an_error():
    with pytest.raises(InputError, match="do not exist"):
        read_boxes(Path("absent.csv"), [image()])
    with pytest.raises(InputError, match="none of the images"):
        read_boxes(table("set/a.png,spine,5,5,20,50"), [image()])
    with pytest.raises(InputError, match="scene graph for none"):
        read_boxes(Path("set"), [image()])


def scene_graph(fractions, width, height):
    """Boxes in the original, and in the original shrunk and padded to 224 by 224."""
    ratio = 224 / max(width, height)
    padding = [(224 - int(side * ratio)) // 2 for side in (width, height)] * 2
    objects = []
    for name, box in fractions.items():
        original = np.round(np.multiply(box, [width, height] * 2, dtype=float))
        framed = np.round(original * ratio + padding)
        entry = dict(zip(CORNERS, framed, strict=True))
        entry |= {f"original_{c}": value for c, value in zip(CORNERS, original, strict=True)}
        objects.append(entry | {"bbox_name": name})
    path = Path("imagenome/scene_graph/a_SceneGraph.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"objects": objects}))
    return path


@pytest.mark.parametrize(
    ("original", "stored", "tolerance"),
    [
        ((2544, 3056), (2544, 3056), 0.001),
        ((2544, 3056), (426, 512), 0.005),
        ((3056, 2544), (256, 213), 0.005),
        ((2544, 3056), (256, 256), 0.012),
    ],
    ids=["full size", "resized", "landscape", "stretched"],
)
def test_scene_graphs_fit_an_image_of_any_size(original, stored, tolerance):
    scene_graph(dict(zip(REGIONS, TEMPLATE, strict=True)), *original)
    boxes = read_boxes(Path("imagenome"), [image("a.jpg", stored), None, image("b.jpg")])
    np.testing.assert_allclose(boxes[0], TEMPLATE, atol=tolerance)
    assert np.isnan(boxes[1:]).all()


def test_odd_boxes_of_a_scene_graph_are_clipped_or_absent():
    odd = {
        "right lung": (-0.05, 0.1, 0.5, 0.8),
        "abdomen": (0.1, 0.7, 0.9, 1.1),
        "carina": (0, 0, 0, 0),
        "spine": (1.1, 0.1, 1.2, 0.9),
        "right cardiophrenic angle": (0.3, 0.6, 0.4, 0.7),
    }
    boxes = read_boxes(scene_graph(odd, 2000, 2500).parent, [image("a.jpg", (400, 500))])[0]
    expected = np.full((29, 4), np.nan)
    expected[[0, 28]] = [(0, 0.1, 0.5, 0.8), (0.1, 0.7, 0.9, 1)]
    np.testing.assert_allclose(boxes, expected, atol=0.005)


def test_a_damaged_scene_graph_is_named():
    scene_graph({}, 100, 100).write_text('{"objects": [')
    with pytest.raises(InputError, match=r"a_SceneGraph\.json is not a whole scene graph"):
        read_boxes(Path("imagenome"), [image("a.jpg")])


def test_the_imagenome_table_keeps_usable_frontal_images():
    splits = Path("imagenome/silver_dataset/splits")
    splits.mkdir(parents=True)
    listed = {
        "train": [("kept", "PA"), ("side", "LATERAL"), ("gold", "AP"), ("absent", "AP")],
        "valid": [("second", "AP")],
        "test": [("third", "PA")],
    }
    for number, (name, views) in enumerate(listed.items()):
        frame = pd.DataFrame(views, columns=["dicom_id", "ViewPosition"])
        frame.assign(subject_id=1200 + number, study_id=55).to_csv(splits / f"{name}.csv")
        for dicom in set(frame.dicom_id) - {"absent"}:
            image(f"mimic/files/p12/p120{number}/s55/{dicom}.jpg")
    (splits / "images_to_avoid.csv").write_text("subject_id,study_id,dicom_id\n1200,55,gold\n")
    files = Path("mimic/files/p12").resolve()
    (files / "p1200/s55.txt").write_text("FINDINGS: Clear.")

    assert imagenome_table(Path("imagenome"), Path("mimic")).to_dict("list") == {
        "patient_id": ["1200", "1201", "1202"],
        "image": [
            str(files / f"p120{number}/s55/{name}.jpg")
            for number, name in enumerate(["kept", "second", "third"])
        ],
        "report": [str(files / "p1200/s55.txt"), "", ""],
        "split": ["train", "val", "test"],
    }
    with pytest.raises(InputError, match="none of the frontal images"):
        imagenome_table(Path("imagenome"), Path("elsewhere"))


def test_the_template_is_anatomical():
    assert ((TEMPLATE > 0) & (TEMPLATE < 1)).all()
    assert (TEMPLATE[:, 2:] > TEMPLATE[:, :2]).all()
    box = dict(zip(REGIONS, TEMPLATE, strict=True))
    for name, (x1, _, x2, _) in box.items():
        assert x2 <= 0.5 or not name.startswith("right")
        assert x1 >= 0.5 or not name.startswith("left")
    for part, whole in [
        ("right apical zone", "right upper lung zone"),
        ("left lower lung zone", "left lung"),
        ("cardiac silhouette", "mediastinum"),
        ("aortic arch", "upper mediastinum"),
        ("right atrium", "cardiac silhouette"),
    ]:
        assert ((box[part] - box[whole]) * [1, 1, -1, -1] >= 0).all()


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs real files")
def test_real_lung_boxes():
    folder = Path(os.environ["SURVBIND_DATA"]) / "lung-boxes"
    boxes = read_boxes(folder / "boxes.csv", sorted((folder / "images").iterdir()))
    assert np.isfinite(boxes[:, [0, 8]]).all()
    assert np.isfinite(boxes).sum() == 706 * 4
    assert (boxes[:, 0, 0] < boxes[:, 8, 0]).all()
