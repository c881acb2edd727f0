"""Losses and metrics over a whole batch, when several processes share it."""

import torch.distributed as dist
from torch import Tensor

from survbind.data.batches import Batch


def whole_batch(own: Tensor, batch: Batch) -> Tensor:
    """Every process's rows, in the batch's order, as float32.

    Each process can then compute the one global loss. Gradients reach only its own rows, and are
    scaled so that their average under DDP is the gradient that a single process would get.
    """
    own, world_size = own.float(), batch.share.step
    if world_size == 1:
        return own
    whole = own.new_zeros(len(batch), *own.shape[1:])
    whole[batch.share] = own.detach()
    dist.all_reduce(whole)
    whole[batch.share] += (own - own.detach()) * world_size
    return whole
