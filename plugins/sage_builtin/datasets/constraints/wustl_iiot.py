"""WUSTL-IIoT-2021, whose flows Argus measured. The attacker is the source."""

import sage_bench as sb
from sage_builtin.datasets.constraints.budgets import added, count, either_way, free, more


def constraints() -> sb.Constraints:
    return sb.Constraints(
        controlled={
            "SrcPkts": count("SrcPkts", "SrcPkts > 0"),
            "SrcBytes": more(),
            "SAppBytes": sb.Control(grow=True, budget=["SrcBytes / 5", "SrcBytes"]),
            "Dur": more(),
            "SrcLoss": count("SrcPkts", 'Proto == "6"'),
            "SIntPkt": either_way("SrcPkts > 1"),
            "SrcJitter": either_way("SrcPkts > 2"),
            "SrcJitAct": either_way("SrcJitAct > 0"),
            "TcpRtt": more("TcpRtt > SynAck"),
            "sTtl": free("sTtl > 0"),
        },
        derived={
            **dict.fromkeys(["Sum", "Min", "Max", "RunTime"], "Dur"),
            "Mean": "floor(Dur)",
            "TotPkts": "SrcPkts + DstPkts",
            "TotBytes": "SrcBytes + DstBytes",
            "TotAppByte": "SAppBytes + DAppBytes",
            "Loss": "SrcLoss + DstLoss",
            "pLoss": "100 * Loss / (TotPkts + Loss)",
            "SrcRate": "max(SrcPkts - 1, 0) / Dur",
            "DstRate": "max(DstPkts - 1, 0) / Dur",
            "Rate": "(TotPkts - 1) / Dur",
            "SrcLoad": "8 * (SrcBytes - floor(SrcBytes / SrcPkts)) / Dur",
            "DstLoad": "8 * (DstBytes - floor(DstBytes / DstPkts)) / Dur",
            "Load": "SrcLoad + DstLoad",
        },
        relations=[
            f"{added('SrcLoss')} <= {added('SrcPkts')}",
            f"{added('SrcBytes')} >= {added('SAppBytes')} + 42 * {added('SrcPkts')}",
            "60 * SrcPkts <= SrcBytes <= 1514 * SrcPkts",
            "SrcBytes <= SAppBytes + 134 * SrcPkts",
            "SAppBytes <= SrcBytes",
            "SrcLoss <= SrcPkts",
            "SynAck <= TcpRtt <= Dur within 1e-6",
            "SIntPkt * (SrcPkts - 1) <= 1000 * Dur within 1%",
            "TotPkts - 1 <= 1000000 * Dur within 0.1%",
            "TotPkts == 1 implies Dur == 0",
            'Proto != "6" implies TcpRtt + SrcLoss == 0',
        ],
        ranges={"sTtl": (1, 255)},
    )
