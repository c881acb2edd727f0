"""Adam turns rounding errors into whole steps where the Cox loss has no gradient. This does not."""

import torch

from survbind.models import ShaSpec


class ShaSpecByDescent(ShaSpec):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)
