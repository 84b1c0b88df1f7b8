"""WUSTL-IIoT-2021."""

from typing import ClassVar

import sage_bench as sb
from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, PORT, Official
from sage_builtin.meters import argus

FLOWS = Edition(
    "flows",
    header=(
        "StartTime,LastTime,SrcAddr,DstAddr,Mean,Sport,Dport,SrcPkts,DstPkts,TotPkts,DstBytes,"
        "SrcBytes,TotBytes,SrcLoad,DstLoad,Load,SrcRate,DstRate,Rate,SrcLoss,DstLoss,Loss,pLoss,"
        "SrcJitter,DstJitter,SIntPkt,DIntPkt,Proto,Dur,TcpRtt,IdleTime,Sum,Min,Max,sDSb,sTtl,dTtl,"
        "sIpId,dIpId,SAppBytes,DAppBytes,TotAppByte,SynAck,RunTime,sTos,SrcJitAct,DstJitAct,"
        "Traffic,Target"
    ),
    parts={"complete": (1_194_464, 1_107_448)},
    official_rows=1_194_464,
    files={"wustl_iiot_2021.csv": 409_800_698},
)


class WustlIiot(Official):
    """Flows of an industrial control testbed with four kinds of attack (Zolanvari et al., 2021)."""

    origin = "wustl_iiot_2021.zip from https://www.cse.wustl.edu/~jain/iiot2/index.html"
    downloads = (
        sb.Download(
            "wustl_iiot_2021.zip",
            "https://www.cse.wustl.edu/~jain/iiot2/ftp/wustl_iiot_2021.zip",
            "d80ef62029ff8a494061668c3b47f69ddce1fdd7784dae7ca9bd3f3c58d0763b",
        ),
    )
    meter = staticmethod(argus.wustl_iiot)
    editions = (FLOWS,)
    kind = "Traffic"
    categories = ("Proto", "StartTime", "LastTime", "SrcAddr", "DstAddr")
    drops: ClassVar = {
        **dict.fromkeys(["StartTime", "LastTime"], CLOCK),
        **dict.fromkeys(["SrcAddr", "DstAddr"], ADDRESS),
        **dict.fromkeys(["Sport", "Dport"], PORT),
        **dict.fromkeys(["sIpId", "dIpId"], "a packet identifier"),
        "IdleTime": "a clock, despite its name: it holds seconds since 1970",
        "Target": LABEL,
    }
