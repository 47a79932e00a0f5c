"""Past one machine, on Dask: one table that is too big for it, or many separate fits.

This module implements `model.partitioned.Backend`.
"""

from typing import TYPE_CHECKING

from conjugo.cluster.columns import declare_column, distinct_labels
from conjugo.cluster.connection import connect, current_client, local_client
from conjugo.cluster.density import RowObjective, sample_rows
from conjugo.cluster.many import fit_each
from conjugo.cluster.parallel import fit_all, mapper
from conjugo.cluster.parts import fold_parts
from conjugo.cluster.rates import total_partitions
from conjugo.cluster.regression import learn_model
from conjugo.cluster.summaries import IrreducibleRowsError

row_objective = RowObjective

if TYPE_CHECKING:
    from conjugo import cluster
    from conjugo.model.partitioned import Backend

    _checked: Backend = cluster
