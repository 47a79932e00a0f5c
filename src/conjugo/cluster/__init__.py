"""Past one machine, on Dask: one table that is too big for it, or many separate fits."""

from conjugo.cluster.columns import declare_column, distinct_labels
from conjugo.cluster.connection import connect, current_client, local_client
from conjugo.cluster.regression import learn_model
from conjugo.cluster.summaries import IrreducibleRowsError
