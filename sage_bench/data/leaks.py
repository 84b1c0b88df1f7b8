"""Finding the columns that tell where or when a row was captured, or what its label is.

A detector that reads them scores well on the capture and learns nothing about traffic.
"""

import re

import numpy as np
import pandas as pd

from sage_bench.data.cells import AMOUNT, NUMBER

IDENTIFIER = "an identifier"
ADDRESS = "an address"
PORT = "a port number"
CLOCK = "a clock"
LABEL = "a second label"

END = "(src|source|dst|dest|destination|orig|resp|sender|receiver|client|server|local|remote|s|d)"
NAMES = {
    ADDRESS: rf"(.* )?{END}? ?(ip|ipv[46]|mac|addr|address)( int| num| [46]| {END})?"
    rf"|(.* )?{END} ?(h|host|hostname)|host ?(name)?|(ip|eth|wlan) (src|dst)|src|dst"
    r"|source|destination|sa|da",
    PORT: rf"(.* )?({END}|ds)? ?port( no| num| number| {END})?|(.* )?(orig|resp) p|sp|dp",
    IDENTIFIER: r"(.* )?(id|uids?|uuid|guid|idx|index|stream)( \d+)?|(flow|row|pk ?seq|session)id"
    r"|unnamed .*|no|row( no| num| number)?|seq|frame number|tunnel parents|index level \d+",
    CLOCK: r"(.* )?(timestamp|datetime|date|epoch|(first|last) seen)( \w+)?|ts|te|time|[sl]time"
    r"|(.* )?(start|end|stop|last|first|begin|event|capture|frame) ?time( relative| utc)?"
    r"|hour|day|weekday|day of week|month|year",
    LABEL: r"(.* )?labels?( \w+)?|(attack|threat|malware)( ?(cat|category|type|name|class|family))?"
    r"|class( ?\d)?|(sub ?)?category|target|is (attack|malicious|anomaly|benign)"
    r"|difficulty( level| score)?|level|score",
}
"""What a column's name gives away, once it is split into lower-case words."""

TEXTS = {
    ADDRESS: r"\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|([0-9a-f]{0,4}:){3,7}[0-9a-f]{0,4}"
    r"|[0-9a-f]{0,4}::[0-9a-f:]*|([0-9a-f]{2}-){5}[0-9a-f]{2}",
    CLOCK: r"(.*\D)?(\d{1,2}:\d\d(:\d\d)?|\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})(\D.*)?"
    r"|(\d\d?/){2}\d\d|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}",
}
YEAR = 365.25 * 86_400


def find_leaks(frame: pd.DataFrame, label: str, benign: str | None = None) -> dict[str, str]:
    """The columns to drop, each with its reason, judged by its name and by its values."""
    y = pd.factorize(frame[label])[0] + 1
    harmless = (frame[label] == benign).to_numpy()
    reasons = {
        name: _by_name(name) or _by_values(frame[name]) or _by_label(frame[name], y, harmless)
        for name in frame
        if name != label
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _by_name(name: str) -> str | None:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()
    if re.match(r"(ct|num|count|n|same) ", words):  # a count of addresses is no address
        return None
    return next((why for why, names in NAMES.items() if re.fullmatch(names, words)), None)


def _by_values(column: pd.Series) -> str | None:
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=np.float64)
        return _by_numbers(values[np.isfinite(values)])
    sample = column.iloc[:: max(1, len(column) // 2000)].dropna().astype(str).str[:80]
    sample = sample[~sample.isin(["-", "0"])]
    for reason, pattern in TEXTS.items():
        if sample.str.fullmatch(pattern, case=False).sum() > len(sample) / 2:
            return reason
    if sample.str.fullmatch(f"{NUMBER}|{AMOUNT}", case=False).mean() > 0.5:
        return None  # numbers with a unit or a stray word, which is for the user to settle
    if (distinct := column.nunique()) > max(20, len(column) / 2):
        return f"{IDENTIFIER} or free text: {distinct:,} distinct values"
    return None


def _by_numbers(values: np.ndarray) -> str | None:
    if len(values) < 20 or not values.any():
        return None
    low, high = np.quantile(values[values != 0], [0.02, 0.98])
    for unit in (1, 1e3, 1e6, 1e9):
        if low > 25 * YEAR * unit and high < 70 * YEAR * unit and high - low < 10 * YEAR * unit:
            return f"{CLOCK}: it holds times since 1970"
    steps = np.diff(values)
    for direction in (steps, -steps):  # it may start again where files were joined
        if (direction > 0).mean() > 0.5 and (direction < 0).mean() < 0.01:
            return f"{IDENTIFIER} or {CLOCK}: it follows the order of the rows"
    dense = np.ptp(values) < 2 * len(values) and (values == values.round()).all()
    if dense and len(values) >= 100 and len(np.unique(values)) == len(values):
        return f"{IDENTIFIER}: every row has its own whole number"
    return None


def _by_label(column: pd.Series, y: np.ndarray, harmless: np.ndarray) -> str | None:
    """A copy names the class, or has one value on all benign rows and on no other."""
    codes = pd.factorize(column)[0] + 1
    distinct = codes.max() + 1
    if distinct > max(y.max() + 2, min(200, len(y) / 10)):
        return None
    pairs = len(np.unique(codes * (y.max() + 1) + y))
    names_class = pairs == len(np.unique(codes))
    numeric = pd.api.types.is_numeric_dtype(column)
    if names_class and (not numeric or pairs == len(np.unique(y))):
        return f"{LABEL}: its value gives the class"
    benign_values = np.unique(codes[harmless])
    if (
        harmless.sum() >= 10
        and len(benign_values) == 1
        and benign_values[0] not in codes[~harmless]
    ):
        return f"{LABEL}: its value tells benign rows from all others"
    return None
