"""CICFlowMeter's flows, under any version's column names. The attacker is the forward side."""

import re
from collections.abc import Iterable

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, either_way, free, more

SIGNATURE = ("flow_duration", "tot_fwd_pkt", "tot_bwd_pkt", "tot_len_fwd_pkt")
SHORT = {
    **dict.fromkeys(["packets", "packet", "pkts"], "pkt"),
    **{"total": "tot", "length": "len", "totlen": "tot len", "byts": "bytes", "of": ""},
    **{"forward": "fwd", "backward": "bwd", "average": "avg", "variance": "var", "segment": "seg"},
}
PACKETS = "(tot_fwd_pkt + tot_bwd_pkt)"
BYTES, PADDING = "tot_len_fwd_pkt", added("tot_len_fwd_pkt")
SQUARES = "(fwd_pkt_len_std ** 2 * (tot_fwd_pkt - 1) + fwd_pkt_len_mean ** 2 * tot_fwd_pkt)"
TIMED = "flow_duration > 0"


def words(name: str) -> tuple[str, ...]:
    """What is the same in "Total Length of Fwd Packets" and "TotLen Fwd Pkts"."""
    short = (SHORT.get(word, word) for word in re.findall(r"[a-z]+|\d+", name.lower()))
    return tuple(sorted(" ".join(short).split()))


def constraints(columns: Iterable[str]) -> sb.Constraints:
    spelling = {words(name): name for name in columns if "`" not in name}

    def name(short: str) -> str:
        return spelling.get(words(short), short)

    def spelt(text: str) -> str:
        return re.sub(r"[a-z]+(_[a-z\d]+)+", lambda match: f"`{name(match[0])}`", text)

    def control(short: sb.Control) -> sb.Control:
        budget: list[float | str] = [spelt(str(entry)) for entry in short.budget]
        return sb.Control(grow=short.grow, budget=budget, when=short.when and spelt(short.when))

    return sb.Constraints(
        controlled={name(short): control(how) for short, how in _controlled().items()},
        derived={name(short): spelt(formula) for short, formula in _derived().items()},
        relations=[spelt(relation) for relation in _relations()],
        ranges={name("init_win_bytes_fwd"): (-1, 65_535)},
        tolerance=0.01,  # the published files round large values to three digits
    )


def _controlled() -> dict[str, sb.Control]:
    sent = f"({BYTES} + fwd_header_len)"
    padded = sb.Control(grow=True, budget=[f"{sent} / 5", sent], when=TIMED)
    return {
        "tot_fwd_pkt": count("tot_fwd_pkt", TIMED),
        "fwd_act_data_pkt": count("tot_fwd_pkt"),
        **dict.fromkeys([BYTES, "fwd_pkt_len_max", "fwd_pkt_len_min"], padded),
        "fwd_pkt_len_std": either_way(),
        "flow_duration": more(TIMED),
        **dict.fromkeys(["fwd_iat_tot", "fwd_iat_max", "flow_iat_max"], more(TIMED)),
        **dict.fromkeys(["fwd_iat_min", "fwd_iat_std"], either_way("tot_fwd_pkt > 1")),
        **dict.fromkeys(["flow_iat_min", "flow_iat_std"], either_way("flow_iat_min >= 0")),
        "init_win_bytes_fwd": free("init_win_bytes_fwd > 0"),
    }


def _derived() -> dict[str, str]:
    """The meter counts a flow's first packet twice, so means over both sides start from its own."""
    headers = f"old(fwd_header_len) + fwd_seg_size_min * {added('tot_fwd_pkt')}"
    centre = f"pkt_len_mean ** 2 * ({PACKETS} + 1)"
    spread = f"old(pkt_len_std ** 2 * {PACKETS} - {SQUARES} + {centre}) + {SQUARES} - {centre}"
    return {
        "fwd_pkt_len_mean": f"{BYTES} / tot_fwd_pkt",
        "fwd_seg_size_avg": "fwd_pkt_len_mean",
        "flow_bytes_s": f"1e6 * ({BYTES} + tot_len_bwd_pkt) / flow_duration",
        "flow_pkt_s": f"1e6 * {PACKETS} / flow_duration",
        "fwd_pkt_s": "1e6 * tot_fwd_pkt / flow_duration",
        "bwd_pkt_s": "1e6 * tot_bwd_pkt / flow_duration",
        "flow_iat_mean": f"flow_duration / ({PACKETS} - 1)",
        "fwd_iat_mean": "fwd_iat_tot / (tot_fwd_pkt - 1)",
        "pkt_len_max": "max(fwd_pkt_len_max, bwd_pkt_len_max)",
        "pkt_len_min": "min(fwd_pkt_len_min, bwd_pkt_len_min) if tot_bwd_pkt > 0 "
        "else fwd_pkt_len_min",
        "pkt_size_avg": f"(old(pkt_size_avg * {PACKETS}) + {PADDING}) / {PACKETS}",
        "pkt_len_mean": f"(old(pkt_len_mean * ({PACKETS} + 1)) + {PADDING}) / ({PACKETS} + 1)",
        "pkt_len_std": f"sqrt(max({spread}, 0) / {PACKETS})",
        "pkt_len_var": "pkt_len_std ** 2",
        "down_up_ratio": "floor(tot_bwd_pkt / tot_fwd_pkt)",
        "subflow_fwd_pkt": "old(subflow_fwd_pkt / tot_fwd_pkt) * tot_fwd_pkt",
        "subflow_fwd_bytes": f"old(subflow_fwd_bytes) + {PADDING}",
        "fwd_header_len": headers,
        "fwd_header_len_1": "fwd_header_len",
    }


def _relations() -> list[str]:
    return [
        f"{added('fwd_act_data_pkt')} <= {PADDING}",
        "fwd_act_data_pkt <= tot_fwd_pkt",
        f"fwd_pkt_len_max + fwd_pkt_len_min * (tot_fwd_pkt - 1) <= {BYTES}",
        f"{BYTES} <= fwd_pkt_len_min + fwd_pkt_len_max * (tot_fwd_pkt - 1)",
        "fwd_pkt_len_std <= fwd_pkt_len_max - fwd_pkt_len_min",
        "fwd_pkt_len_max - fwd_pkt_len_min <= fwd_pkt_len_std * sqrt(2 * tot_fwd_pkt) within 1%",
        "tot_fwd_pkt == 1 implies fwd_iat_tot == 0",
        f"{added('fwd_iat_tot')} <= {added('flow_duration')}",
        "fwd_iat_min <= fwd_iat_mean <= fwd_iat_max <= fwd_iat_tot <= flow_duration within 1%",
        "flow_iat_min <= flow_iat_mean <= flow_iat_max <= flow_duration within 1%",
        "fwd_iat_std <= fwd_iat_max - fwd_iat_min within 1%",
        "flow_iat_std <= flow_iat_max - flow_iat_min within 1%",
        "old(init_win_bytes_fwd) > 0 implies init_win_bytes_fwd >= 1",
    ]
