"""The classes that `init` suggests as benign."""

import re
import unicodedata
from collections.abc import Iterable

SOUNDS_HARMLESS = r"(?<![a-z])(?<!not.)(?<!non.)(benign|normal|legit|harmless|background|clean)"


def sounding_harmless(classes: Iterable[str]) -> list[str]:
    plain = {name: " ".join(unicodedata.normalize("NFKC", name).split()) for name in classes}
    return [name for name in plain if re.search(SOUNDS_HARMLESS, plain[name].casefold())]
