import zlib

import pytest
import torch

# Tests run in many processes at once, and their work on the CPU is small.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed(request):
    """Each test has inputs of its own, and the same ones whatever ran before it."""
    torch.manual_seed(zlib.crc32(request.node.name.encode()))
