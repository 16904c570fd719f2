from collections.abc import Callable
from pathlib import Path

import pytest

WORK = int(Path(__file__).with_name("work.txt").read_text())


@pytest.mark.parametrize("scale", [1, 4])
def test_sum(benchmark: Callable[..., int], scale: int) -> None:
    assert benchmark(sum, range(WORK * scale)) > 0
