"""The pure core: a config, a state, and the calls on them."""

from .calls import ARRAY, FLOAT64, PACKED, decisions_of, empty_choices, owned, part_of, pieces, refusal_of, sized
from .config import Config, baselines_of, cuts_of, for_encoded_contexts, fresh_buffer, why_braked
from .files import design_from, read_toml
from .inputs import Rows, Tabular, check_length, is_yes_or_no, opened, parse_column, parse_number, parse_rows
from .state import Decision, Decisions, State, decision_of, settled
