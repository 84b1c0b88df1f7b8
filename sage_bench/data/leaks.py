"""The reasons for dropping a column that show `init` what to split by."""

ADDRESS = "an address"
CLOCK = "a clock"
