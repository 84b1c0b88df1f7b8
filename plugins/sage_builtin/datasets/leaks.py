"""Finding the columns that tell where or when a row was captured, or what its label is.

A detector that reads them scores well on the capture and learns nothing about traffic.
"""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

import sage_bench as sb

IDENTIFIER = "an identifier"
ADDRESS = "an address"
PORT = "a port number"
CLOCK = "a clock"
LABEL = "a second label"

END = "(src|source|dst|dest|destination|orig|resp|sender|receiver|client|server|local|remote|s|d)"
LAYER = "(((id|l4|ipv[46]|ip|tcp|udp|arp|eth|nat|post|pre|flow|conn|first|outer|inner) ?)*)"
NAMES = {
    ADDRESS: rf"{LAYER}{END}? ?(ip|ipv[46]|mac|oui|addr|address)( addr| address)?"
    rf"( int| num| [46]| {END})?|{LAYER}{END} ?(h|host|hostname)|host ?(name)?"
    r"|(ip|eth|wlan) (src|dst)|src|dst|source|destination|sa|da",
    PORT: rf"{LAYER}({END}|ds)? ?port( no| num| number| {END})?|{LAYER}{END} ?(p|pt|prt)",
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
HINTS = {
    ADDRESS: rf".* {END}? ?(ip|ipv[46]|mac|addr|address|h|host|hostname)( int| num| [46]| {END})?",
    PORT: rf".* ({END}|ds)? ?port( no| num| number| {END})?",
    LABEL: r"(.* )?(attack|attempted|threat|malware|category|cat|class|kind|type|family|tactic"
    r"|technique|stage|scenario|campaign|verdict|tag)( .*)?",
}
"""What a name only hints at: it may as well be a total for each address. Its values decide."""
SERVICES = [22, 53, 80, 123, 135, 139, 161, 389, 443, 445, 502, 1883, 1900, 3389, 5353, 8080]
EPHEMERAL = 32_768
SENTINELS = ["-1", "-1.0", "-", "", "nan", "none", "n/a", "999.0", "9999.0", "-999.0", "-9999.0"]
"""How a second label says that it does not apply."""

TEXTS = {
    ADDRESS: r"\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|([0-9a-f]{0,4}:){3,7}[0-9a-f]{0,4}"
    r"|[0-9a-f]{0,4}::[0-9a-f:]*|([0-9a-f]{2}-){5}[0-9a-f]{2}",
    CLOCK: r"(.*\D)?(\d{1,2}:\d\d(:\d\d)?|\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4})(\D.*)?"
    r"|(\d\d?/){2}\d\d|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}",
}
YEAR = 365.25 * 86_400


def find_leaks(frame: pd.DataFrame, label: str, benign: Collection[str] = ()) -> dict[str, str]:
    """The columns to drop, each with its reason, judged by its name and by its values."""
    y = pd.factorize(frame[label])[0] + 1
    harmless = frame[label].isin([benign] if isinstance(benign, str) else benign).to_numpy()
    reasons = {
        name: _by_name(frame[name])
        or _by_values(frame[name])
        or _by_label(frame[name], y, harmless)
        for name in frame
        if name != label
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _words(column: pd.Series) -> str:
    word = r"(?i:ipv[46]|l4)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+"
    return " ".join(re.findall(word, str(column.name))).lower()


def _by_name(column: pd.Series) -> str | None:
    """What the name says, if the values could be that."""
    words = _words(column)
    if re.match(r"(ct|num|count|n|same) ", words):  # a count of addresses is no address
        return None
    said = next((why for why, names in NAMES.items() if re.fullmatch(names, words)), None)
    hinted = next((why for why in (ADDRESS, PORT) if re.fullmatch(HINTS[why], words)), None)
    if said in (CLOCK, LABEL) or not pd.api.types.is_numeric_dtype(column):
        return said or hinted
    values = _finite(column)
    if (values != values.round()).any():
        return None
    if said == PORT:
        return PORT if np.isin(values, range(-1, 2**16)).mean() > 0.9 or not len(values) else None
    if said or not values.any():
        return said or hinted
    if hinted == ADDRESS:
        large = values[values > 0] >= 2**24
        return ADDRESS if large.mean() > 0.99 and values.max() < 2**48 else None
    return PORT if hinted and _holds_ports(values, share=0.2) else None


def _finite(column: pd.Series) -> np.ndarray:
    values = column.to_numpy(dtype=np.float64)
    return values[np.isfinite(values)]


def _holds_ports(values: np.ndarray, share: float) -> bool:
    """Whether `share` of the values are services' ports, which stand out, or a client's."""
    if values.min() < 0 or values.max() >= 2**16 or (values != values.round()).any():
        return False
    counts = np.bincount(values.astype(np.int64), minlength=2**16)
    own, beside = counts[SERVICES], counts[np.add.outer(SERVICES, [-1, 1])].sum()
    if (own > 0).sum() > 1 and own.sum() > max(share * len(values), 10 * beside):
        return True
    # A client draws its ports evenly from a range that begins at 32,768 or at 49,152.
    high = values[values >= EPHEMERAL]
    spread = np.count_nonzero(counts[EPHEMERAL:]) > max(10, min(len(high) / 2, 2000))
    sudden = counts[EPHEMERAL - 8000 : EPHEMERAL].sum() < len(high) / 20
    if not (len(high) > share * len(values) and spread and sudden):
        return False
    return bool(np.ptp(high) > 10_000 and high.std() > np.ptp(high) / 4.5)


def _by_values(column: pd.Series) -> str | None:
    if pd.api.types.is_numeric_dtype(column):
        return _by_numbers(_finite(column))
    sample = column.iloc[:: max(1, len(column) // 2000)].dropna().astype(str).str[:80]
    sample = sample[~sample.isin(["-", "0"])]
    for reason, pattern in TEXTS.items():
        if sample.str.fullmatch(pattern, case=False).sum() > len(sample) / 2:
            return reason
    if sample.str.fullmatch(sb.NUMBER_LIKE, case=False).mean() > 0.5:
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
    if _holds_ports(values, share=0.6):
        return f"{PORT}: its values are those of ports"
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
    if harmless.sum() < 10 or harmless.all():
        return None
    usual = np.bincount(codes[harmless]).argmax()
    on_benign, on_attacks = ((codes[rows] == usual).mean() for rows in (harmless, ~harmless))
    if on_benign == 1 and on_attacks == 0:
        return f"{LABEL}: its value tells benign rows from all others"
    sentinel = str(column.iloc[(codes == usual).argmax()]).lower() in SENTINELS
    hinted = re.fullmatch(HINTS[LABEL], _words(column))
    few = distinct <= max(20, 2 * y.max())
    if few and on_benign > 0.995 and (hinted or sentinel):
        alone = on_attacks < 0.5 or (hinted and sentinel and on_benign == 1)
        return f"{LABEL}: only attacks have a value of their own" if alone else None
    return None
