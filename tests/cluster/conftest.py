from pathlib import Path

import faults
import pytest
from kit import GATE, NATIVE_IMAGE, PROBES, Operator


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # once, before the workers start
        faults.load_images()
        faults.load_image(NATIVE_IMAGE, "/webhook-gate", [Path(GATE)], {"/webhook-gate": Path(GATE)})


@pytest.fixture
def operator(request, tmp_path):
    """Makes operators, each in a restricted namespace of its own. Keywords are those of `Scenario`."""
    made = []

    def make(**scenario):
        number = len(made)
        scenario.setdefault("name", f"{request.node.nodeid}-{number}")
        made.append(Operator(faults.Scenario(**scenario), tmp_path / str(number)))
        return made[-1]

    yield make
    for op in made:
        op.remove()


@pytest.fixture(params=PROBES)
def probe(request):
    """The gate's flags for each of its two probes."""
    return PROBES[request.param]
