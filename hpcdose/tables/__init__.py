"""Users' tables: their cells, and the files that hold them."""

from .cells import BLANKS, UNKNOWNS, as_number, category_key, decimal_marks, is_number, key, limit_text, unguarded
from .columns import TEXT, Column, Text, as_column, as_text, distinct
from .delimited import MOST_ROWS, check_csv_name, write_csv
from .reading import file_and_sheet, read_table, refuse_summaries
from .table import Table, aligned, as_row, as_table, listed
