import numpy as np
import pytest

from jaxsel.inference.status import Status, is_successful


def test_indices_and_labels_match_result_file_format():
    expected = {0: "converged", 1: "at_bound", 2: "not_converged", 3: "failed"}
    assert {status.value: status.label for status in Status} == expected
    assert is_successful(np.arange(4, dtype=np.int8)).tolist() == [True, True, False, False]


def test_every_status_except_converged_has_remedy():
    assert [status for status in Status if not status.remedy] == [Status.CONVERGED]


def test_statuses_are_unordered():
    with pytest.raises(TypeError):
        sorted(Status)
