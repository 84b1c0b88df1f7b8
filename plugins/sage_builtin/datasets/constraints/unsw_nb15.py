"""UNSW-NB15, whose flows Argus measured. The attacker is the source."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, either_way, free, more

TCP = 'proto == "tcp"'
STATE_TTL = (
    '1 if state == "FIN" and sttl in (62, 63, 254, 255) and dttl in (252, 253) else '
    '2 if state == "INT" and sttl in (0, 62, 254) and dttl == 0 else '
    '3 if state == "CON" and (sttl == 62 and dttl in (252, 253) or sttl == 254 and dttl == 60) '
    "else 0 if sttl != 254 else "
    '4 if state in ("ACC", "CON") and dttl == 252 else '
    '5 if state == "CLO" and dttl == 252 else '
    '6 if state == "REQ" and dttl == 0 else 0'
)


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "spkts": count("spkts"),
            "sbytes": more(),
            "dur": more(),
            "sloss": count("spkts", TCP),
            "sinpkt": either_way("spkts > 1"),
            "sjit": either_way("spkts > 2"),
            "ackdat": more("ackdat > 0"),
            "sttl": free("sttl > 0"),
            "swin": free(f"{TCP} and swin > 0"),
            "stcpb": free(f"{TCP} and stcpb > 0"),
        },
        derived={
            "smean": "round(sbytes / spkts)",
            "dmean": "round(dbytes / dpkts)",
            "rate": "(spkts + dpkts - 1) / dur",
            "sload": "8 * (sbytes - floor(sbytes / spkts)) / dur",
            "dload": "8 * (dbytes - floor(dbytes / dpkts)) / dur",
            "tcprtt": "synack + ackdat",
            "ct_state_ttl": STATE_TTL,
        },
        relations=[
            f"{added('sloss')} <= {added('spkts')}",
            f"{added('sbytes')} >= 24 * {added('spkts')}",
            "24 * spkts <= sbytes <= 1504 * spkts",
            "24 * dpkts <= dbytes <= 1504 * dpkts",
            "sloss <= spkts",
            "dloss <= dpkts",
            "tcprtt <= dur within 1e-6",
            "sinpkt * (spkts - 1) <= 1000 * dur within 1%",
            "dinpkt * (dpkts - 1) <= 1000 * dur within 1%",
            "spkts + dpkts - 1 <= 1000000 * dur within 0.1%",
            "dpkts == 0 implies dbytes + dloss + dttl + dinpkt + djit + dwin + dtcpb == 0",
            'proto != "tcp" implies swin + dwin + stcpb + dtcpb + synack + ackdat == 0',
            "ct_src_dport_ltm <= ct_src_ltm",
            "ct_dst_sport_ltm <= ct_dst_ltm",
        ],
        ranges={"sttl": (1, 255), "swin": (0, 255), "stcpb": (0, 2**32 - 1)},
    )
