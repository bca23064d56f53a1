"""Sizes that only a damaged or mistaken file reaches. docs/data.md and audio.md state them."""

FIELD_BYTES = 1 << 20
NESTING = 32
COLUMNS = 4096
SHEET_CELLS = 1 << 26
DECODED_SAMPLES = 1 << 30
# A packed manifest may unpack to this many times its size, or to the floor if that is more.
UNPACKED_RATIO = 200
UNPACKED_FLOOR_BYTES = 1 << 26
