"""The table through which the sparse kernels find a factor's structure. It must not load Numba.

A *supernode* is a run of columns that have the same rows below them. It is stored as a dense panel, column by
column, whose first rows are its own columns. The lists below are int32, and the table holds their addresses.
"""

(
    SIZE,
    SUPERNODES,
    ENTRIES,  # of the matrix as it is given
    LENGTH,  # of all the panels
    GEMM,  # the address of BLAS's dgemm, or 0 if no panel is large enough to need it
    ORDER,  # the variable of each column
    FIRST_COLUMNS,  # of each supernode, and one past the last
    FIRST_ROWS,  # the same, in ROWS
    FIRST_VALUES,  # the same, in the panels
    ROWS,
    TARGETS,  # beside ROWS: where the column with that number starts in the panels
    LINKS,  # beside ROWS: an offset in PLACES
    PLACES,  # PLACES[LINKS[j] + i] is where a panel's row i lies in the column numbered as its row j
    POSITIONS,  # of each given entry in the panels
    TABLE_SIZE,
) = range(15)

WIDEST_PANEL = 48
STRIP = 96  # columns of an update that BLAS forms at once
GEMM_WIDTH, GEMM_ROWS = 6, 24  # a smaller panel is quicker in plain loops
