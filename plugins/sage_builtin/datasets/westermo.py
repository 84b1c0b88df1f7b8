"""The Westermo network traffic data set."""

from typing import ClassVar

from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, Official, Target, on_github
from sage_builtin.meters import icsflow

FLOWS = Edition(
    "flows",
    header=(
        "sAddress,rAddress,sMACs,rMACs,sIPs,rIPs,protocol,startDate,endDate,start,end,startOffset,"
        "endOffset,duration,sPackets,rPackets,sBytesSum,rBytesSum,sBytesMax,rBytesMax,sBytesMin,"
        "rBytesMin,sBytesAvg,rBytesAvg,sLoad,rLoad,sPayloadSum,rPayloadSum,sPayloadMax,rPayloadMax,"
        "sPayloadMin,rPayloadMin,sPayloadAvg,rPayloadAvg,sInterPacketAvg,rInterPacketAvg,sttl,rttl,"
        "sAckRate,rAckRate,sUrgRate,rUrgRate,sFinRate,rFinRate,sPshRate,rPshRate,sSynRate,rSynRate,"
        "sRstRate,rRstRate,sWinTCP,rWinTCP,sFragmentRate,rFragmentRate,sAckDelayMax,rAckDelayMax,"
        "sAckDelayMin,rAckDelayMin,sAckDelayAvg,rAckDelayAvg,IT_B_Label,IT_M_Label,NST_B_Label,"
        "NST_M_Label"
    ),
    parts={"bottom": (35_404, 29_159)},
    official_rows=35_404,
    files={"output_bottom.csv": 16_512_094},
    notes=["A row is a window of at most 0.5 s, so one attack has rows on both sides of a split."],
)
ADDRESSES = ("sAddress", "rAddress", "sMACs", "rMACs", "sIPs", "rIPs")
CLOCKS = ("startDate", "endDate", "start", "end", "startOffset", "endOffset")


class Westermo(Official):
    """Flows of an industrial network with four kinds of attack (Strandberg et al., 2023)."""

    origin = (
        "data/reduced/flows/output_bottom.zip from "
        "https://github.com/westermo/network-traffic-dataset"
    )
    downloads = on_github(
        "westermo/network-traffic-dataset",
        "ba85578e19169c2380d2789266f6c42cd0627e00",
        {
            "data/reduced/flows/output_bottom.zip": (
                "48a7eca3e000dc1bbf3fc709d28c1e4ea66780d34044a2b78d5aefe3cde2eb77"
            )
        },
    )
    meter = staticmethod(icsflow.icsflow)
    ends = "both"
    editions = (FLOWS,)
    kind = "NST_M_Label"
    categories = ("protocol", *ADDRESSES, "startDate", "endDate", "IT_M_Label")
    harmless = ("BAD-MISCONF*", "GOOD-SSH")
    drops: ClassVar = {
        **dict.fromkeys(ADDRESSES, ADDRESS),
        **dict.fromkeys(CLOCKS, CLOCK),
        **dict.fromkeys(["IT_B_Label", "IT_M_Label", "NST_B_Label"], LABEL),
    }

    target: Target = "two-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""
