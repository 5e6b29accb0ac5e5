import zlib

import pytest
import torch


@pytest.fixture(autouse=True)
def _seed(request):
    """Each test has inputs of its own, and the same ones whatever ran before it."""
    torch.manual_seed(zlib.crc32(request.node.name.encode()))
