"""An AnnData object or an .h5ad file as a sheet, with the cells of each sample pooled."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fasteeinfer.io.tables.names import Wanted, cell_text, is_design, is_feature, is_sample, is_time, listing
from fasteeinfer.io.tables.sheet import Sheet, firsts, require_few_cells
from fasteeinfer.io.tables.sources import from_frame
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, Indices

BLOCK_CELLS = 20_000_000  # of the matrix, zeros included, that are read at once


def from_anndata(source: Any, wanted: Wanted) -> Sheet:
    if hasattr(source, "var_names"):
        return _pooled("AnnData", source.obs, source.var_names, source.X, wanted)
    try:
        import h5py
        from anndata.io import read_elem
    except ImportError:
        raise InputError(f"{source}: reading it needs `pip install 'fasteeinfer[anndata]'`") from None
    try:
        # Only these parts are read: `read_h5ad` would load every layer, even if backed.
        with h5py.File(Path(source).expanduser()) as file:
            return _pooled(
                str(source), read_elem(file["obs"]), read_elem(file["var"]).index, file["X"], wanted
            )
    except (OSError, KeyError, AttributeError) as error:
        raise InputError(f"{source}: cannot be read as an .h5ad file with X, obs and var ({error})") from None


def _pooled(name: str, obs: Any, genes: Any, matrix: Any, wanted: Wanted) -> Sheet:
    """Cells are of one sample if they agree in every field of `obs` that says how a sample was made."""
    if matrix is None or not len(obs):
        raise InputError(f"{name}: it has no readings in X")
    cells = from_frame(obs.rename_axis("obs_names"), wanted, name)
    tests = wanted.is_field, is_time, is_design, is_feature
    keys = [
        field
        for field in cells.fields
        if any(test(field.name) for test in tests)
        # A field such as "cell_id" or "depth" describes the cell.
        if is_sample(field.name)
        or not (field.name.endswith(("id", "depth")) and field.texts[len(cells) // 2 :])
    ]
    sample = cells.groups(*keys or [cells.first])
    sizes = np.bincount(sample)
    require_few_cells(len(sizes), len(genes), name)
    totals, whole = _totals(matrix, sample, len(genes))
    if len(sizes) < len(cells):
        cells.note(
            f"{len(cells):,} cells were {'summed' if whole else 'averaged'} into {len(sizes):,} samples "
            f'by {listing(keys)}; [data] sample = "obs_names" keeps them apart'
        )
        cells = replace(cells, fields=keys)
    sheet = cells.take(firsts(sample))
    fields = [replace(field, is_metadata=True) for field in sheet.fields]
    fields += map(sheet.field, map(cell_text, genes), (totals if whole else totals / sizes[:, None]).T)
    return replace(sheet, fields=fields, line_word="observation")


def _totals(matrix: Any, sample: Indices, genes: int) -> tuple[Floats, bool]:
    """[sample, gene], and whether the matrix holds counts. It is read in blocks, in its stored order."""
    members = sparse.csc_array((np.ones(len(sample)), (sample, np.arange(len(sample)))))
    totals = np.zeros((members.shape[0], genes))
    stored = getattr(matrix, "attrs", {}).get("encoding-type", "")
    by_gene = getattr(matrix, "format", stored).startswith("csc")
    length, width = (genes, len(sample)) if by_gene else (len(sample), genes)
    size = BLOCK_CELLS // max(width, 1) + 1
    whole = True
    for start in range(0, length, size):
        part = slice(start, min(start + size, length))
        if stored.endswith("_matrix"):  # anndata's own slicing on disk breaks with some versions of SciPy
            ends = matrix["indptr"][start : part.stop + 1]
            entries = [matrix[key][ends[0] : ends[-1]] for key in ("data", "indices")]
            block = sparse.csr_array((*entries, ends - ends[0]), (len(ends) - 1, width))
            block.check_format()
        else:
            block = sparse.csr_array(matrix[:, part].T if by_gene else matrix[part])
        whole = whole and bool((block.data == np.abs(np.floor(block.data))).all())
        if by_gene:
            totals[:, part] = (members @ block.T).toarray()
        else:
            totals += (members[:, part] @ block).toarray()
    return totals, whole
