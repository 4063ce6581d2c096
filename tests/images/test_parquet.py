import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rarefit import RarefitError
from rarefit.images import Provenance, open_source
from rarefit.options import Options

VECTORS = np.random.default_rng(0).integers(-99, 99, size=(50, 6)).astype(np.float32)


def written(tmp_path, lists=VECTORS, type=None, ids=None):
    table = pa.table({"id": ids or range(len(lists)), "embedding": pa.array([*lists], type)})
    pq.write_table(table, path := tmp_path / "vectors.parquet", row_group_size=7)
    return path


@pytest.mark.parametrize(
    "type",
    [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 6), pa.list_(pa.int8())],
)
def test_anyones_file_joins_by_id(tmp_path, type):
    joined = open_source(Options(embeddings=written(tmp_path, VECTORS.tolist(), type))).join(
        pd.Series([49, 3, 3, 0]), ""
    )
    np.testing.assert_array_equal(joined.vectors, VECTORS[[49, 3, 3, 0]])
    assert joined.provenance == Provenance(dimension=6, recipe=None)
    assert pd.factorize(joined.copies())[0].tolist() == [0, 1, 1, 2]


def test_vectors_over_the_budget_stream_into_a_mapped_file(tmp_path, monkeypatch):
    monkeypatch.setattr("rarefit.images.vectors.MEMORY_BUDGET", 200)
    monkeypatch.setattr("rarefit.images.vectors._BLOCK_VALUES", 5)
    order = np.random.default_rng(1).permutation(50)
    joined = open_source(Options(embeddings=written(tmp_path))).join(pd.Series(order), "sheet")
    np.testing.assert_array_equal(joined.vectors, VECTORS[order])
    np.testing.assert_array_equal(scattered := joined.take(order % 2 == 0), VECTORS[order[order % 2 == 0]])
    assert isinstance(joined.vectors, np.memmap) and isinstance(scattered, np.memmap)
    assert np.shares_memory(joined.take(np.arange(50) < 40), joined.vectors)


def test_faults_are_listed_together_or_skipped(tmp_path):
    path = written(tmp_path, [[1], [1, 2], None, [3, np.nan], [5, 6], [None, 1], [1, 1e300], [np.inf, 0]])
    ids = pd.Series([4, 0, 2, 3, 5, 6, 99, None, 1])
    with pytest.raises(RarefitError, match=r"(?s)7 of 9.*0 has a vector.*99 is not in.*row 8 has no id"):
        open_source(Options(embeddings=path)).join(ids, "sheet")
    joined = open_source(Options(embeddings=path, skip_bad_images=True)).join(ids, "sheet")
    assert joined.take(joined.found).tolist() == [[5, 6], [1, 2]]
    assert "99" in joined.notes[0].message and "99" not in joined.notes[0].shareable


@pytest.mark.parametrize(
    "columns, cause",
    [
        ({"id": [1], "vector": [[1.0]]}, "no column `embedding`"),
        ({"id": [1], "embedding": ["[1.0]"]}, "lists of numbers"),
        ({"id": [1], "embedding": [["a"]]}, "lists of numbers"),
        ({"id": [1], "embedding": [[[1.0, 2.0]]]}, "lists of numbers"),
        ({"id": [1], "embedding": [[]]}, "empty vectors"),
        ({"id": [], "embedding": []}, "no rows"),
    ],
)
def test_another_layout_is_explained(tmp_path, columns, cause):
    pq.write_table(pa.table(columns), path := tmp_path / "vectors.parquet")
    with pytest.raises(RarefitError, match=cause):
        open_source(Options(embeddings=path)).join(pd.Series([1]), "sheet")


def test_a_model_refuses_another_dimension_and_images(tmp_path):
    trained_on = Provenance(dimension=5, recipe=None)
    with pytest.raises(RarefitError, match=r"6 numbers.*trained on 5"):
        open_source(Options(embeddings=written(tmp_path)), trained_on)
    with pytest.raises(RarefitError, match="Give --embeddings"):
        open_source(Options(images=tmp_path), trained_on)


def test_without_the_extra_embeddings_work_and_images_say_what_to_install(tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "PIL", "pydicom", "huggingface_hub"]))
import pandas as pd
from rarefit.images import open_source
from rarefit.options import Options
print(open_source(Options(embeddings={str(written(tmp_path))!r})).join(pd.Series([1, 2]), "").vectors.shape)
open_source(Options(images="."))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "(2, 6)\n"
    assert 'pip install ".[images]"' in result.stderr
