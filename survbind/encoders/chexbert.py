"""CheXbert (Smit et al., 2020): a BERT that reads the 14 CheXpert findings from a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from survbind.encoders.weights import read_checkpoint
from survbind.errors import InputError

_BATCH = 32
# A head's classes are blank, positive, negative and uncertain; the last head has the first two.
_CLASSES = (4,) * 13 + (2,)
_POSITIVE = (1, 3)
_SOURCE = "`hf download StanfordAIMI/RRG_scorers chexbert.pth --local-dir DIR`"


class Chexbert:
    """The labeller that papers use for clinical efficacy. Uncertain counts as positive.

    Args:
        weights: The file `chexbert.pth`.
        bert: A Hugging Face hub name, or a local folder, for the configuration and the tokenizer.
        device: Where the network runs.
    """

    name = "chexbert"

    def __init__(
        self, weights: str, bert: str = "google-bert/bert-base-uncased", device: str = "cpu"
    ) -> None:
        import transformers

        state = _read(Path(weights).expanduser())
        source = str(Path(bert).expanduser()) if bert.startswith("~") else bert
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, trust_remote_code=False, padding_side="right"
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"CheXbert's configuration and tokenizer could not be read from '{bert}' "
                f"({str(error).strip().splitlines()[0]}). Give a folder that holds config.json "
                "and vocab.txt of google-bert/bert-base-uncased."
            ) from error
        if config.model_type != "bert" or len(self._tokenizer) != config.vocab_size:
            raise InputError(
                f"'{bert}' is not a BERT with its own vocabulary. Give "
                "google-bert/bert-base-uncased, or a folder with its config.json and vocab.txt."
            )
        self._bert = transformers.BertModel(config)
        self._heads = nn.ModuleList(nn.Linear(config.hidden_size, count) for count in _CLASSES)
        network = nn.ModuleDict({"bert": self._bert, "linear_heads": self._heads})
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()[:200]
            raise InputError(
                f"{weights} is not CheXbert on '{bert}' ({cause}). Get the file with {_SOURCE}, "
                "and use it with google-bert/bert-base-uncased."
            ) from error
        network.to(device).eval()

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        labels = np.zeros((len(texts), len(_CLASSES)), dtype=bool)
        # An empty text claims nothing. The rest go in order of length, to pad little.
        written = [row for row, text in enumerate(texts) if any(map(str.isalpha, text))]
        written.sort(key=lambda row: len(texts[row]))
        for start in range(0, len(written), _BATCH):
            rows = written[start : start + _BATCH]
            tokens = self._tokenizer(
                [texts[row] for row in rows],
                padding=True,
                truncation=True,
                max_length=self._bert.config.max_position_embeddings,
                return_tensors="pt",
            )
            first = self._bert(**tokens.to(self._bert.device)).last_hidden_state[:, 0]
            classes = torch.stack([head(first).argmax(1) for head in self._heads], dim=1)
            labels[rows] = np.isin(classes.cpu().numpy(), _POSITIVE)
        return labels


def _read(file: Path) -> dict[str, torch.Tensor]:
    if not file.is_file():
        raise InputError(f"CheXbert's weights, {file}, are not a file. Get them with {_SOURCE}.")
    state = read_checkpoint(file).get("model_state_dict")
    if not isinstance(state, dict):
        raise InputError(f"{file} has no 'model_state_dict'. Get CheXbert's with {_SOURCE}.")
    # Some versions of transformers saved the positions, which are not weights.
    return {
        key.removeprefix("module."): value
        for key, value in state.items()
        if not key.endswith("embeddings.position_ids")
    }
