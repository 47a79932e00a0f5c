import pandas as pd

from conjugo.cluster.tables import PartitionTable


def test_codes_give_the_labels_where_a_partition_lacks_some_values():
    frame = pd.DataFrame({"kind": pd.Categorical(list("dbd"), list("abcd")), "number": [7, 2, 7]})
    table = PartitionTable(frame, str, ["kind"])
    for name in frame:
        codes, labels = table.coded(name)
        assert [labels[code] for code in codes] == frame[name].tolist()
