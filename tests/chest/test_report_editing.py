import pytest
import transformers

import survbind
from survbind.models.mranet import describe
from survbind.models.mranet.editing import edited
from survbind.radiology.regions import SECTIONS

pytestmark = pytest.mark.usefixtures("without_java")


def test_a_sentence_is_written_once():
    sections = ["Lungs are clear. No effusion.", "no  effusion. No pneumothorax.", "No effusion."]
    assert edited(sections) == ["Lungs are clear. No effusion.", "No pneumothorax.", ""]


@pytest.mark.parametrize(
    ("denial", "finding"),
    [
        ("No pleural effusion or pneumothorax.", "Small left effusion."),
        ("No left effusion.", "Small left effusion."),
        ("The heart size is within normal limits.", "Cardiomegaly."),
        ("The heart is not enlarged.", "Enlarged cardiac silhouette."),
        ("The lungs are hyperexpanded but clear.", "Bibasilar atelectasis."),
        ("No acute cardiopulmonary abnormality.", "Mild pulmonary edema."),
        ("Normal chest.", "Old rib fracture."),
    ],
)
def test_a_denial_gives_way_to_the_finding_wherever_it_stands(denial, finding):
    assert edited([denial, finding]) == ["", finding]
    assert edited([f"{finding} {denial}"]) == [finding]


@pytest.mark.parametrize(
    "sections",
    [
        ["No right effusion.", "Small left effusion."],
        ["The lungs are otherwise clear.", "Basilar atelectasis."],
        ["No acute cardiopulmonary abnormality.", "Cardiomegaly."],
        ["No acute bony abnormality.", "Edema."],
        ["The heart is enlarged and the aorta is normal.", "Cardiomegaly."],
        ["The catheter has been removed.", "A pacemaker is in place."],
    ],
)
def test_sentences_that_agree_are_kept(sections):
    assert edited(sections) == sections


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("There is XXXX scoliosis. The XXXX are intact.", "There is scoliosis."),
        ("XXXX XXXX opacities, XXXX atelectasis.", "Opacities, atelectasis."),
        ("Compared with ___. New ___ edema.", "New edema."),
        ("Edema [**2151-7-16**]. Told [**Name 12", "Edema."),
        ("There is XXXX deformity of a rib. There are XXXX of it.", "There is deformity of a rib."),
        ("XXXX", ""),
        ("Normal chest X-ray.", "Normal chest X-ray."),
    ],
)
def test_a_placeholder_goes_and_its_finding_stays(text, expected):
    assert edited([text]) == [expected]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(False, ["XXXX edema.", "XXXX edema."]), (True, ["Edema.", ""])],
)
def test_a_run_edits_its_reports_and_leaves_out_sections_that_it_never_saw(
    chests, chest_config, gpt2, monkeypatch, edit, expected
):
    tokens = transformers.AutoTokenizer.from_pretrained(gpt2).encode("XXXX edema.")
    monkeypatch.setattr(describe, "generate", lambda _, features, *__: [tokens] * len(features))
    options = {
        "data.boxes": None,
        "data.sections": {"pleura": "findings", "impression": "impression"},
        "model.stages": ["reports"],
        "model.reports.edit": edit,
    }
    written = survbind.fit(chest_config, overrides=options).predictions.fillna("")
    sections = written[list(SECTIONS)].drop_duplicates().to_numpy().tolist()
    assert sections == [["", expected[0], "", "", expected[1]]]
