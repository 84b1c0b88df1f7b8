"""CIC-IDS2017, as Liu, Engelen et al. metered and labelled it anew."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, PORT, Official, Target, on_github
from sage_builtin.meters.cicflowmeter import corrected, spelt

if TYPE_CHECKING:
    import pandas as pd

FOLDERS = "nids-daten/sampled_CICIDS2017_improved_rnd_"
SAMPLE = {
    "2500/BENIGN_2500.csv": (
        1_381_218,
        "adfd6359996aa569e4c111ed3e8226a73611d126b5ff750a9c6960cb49696983",
    ),
    "5000/BENIGN_5000.csv": (
        2_761_079,
        "4eb03c14763fe5ff4f58e713e39ad930cfdec264e8d5262b4acd6df3227298ae",
    ),
    "5000/Botnet_736.csv": (
        442_132,
        "55b49f70d1d7df13644a3d5f01abb742e35cda5d952ee43c737eaa38a1a6ea79",
    ),
    "5000/DDoS_5000.csv": (
        3_312_061,
        "36eb4d2851997237b4b13e9f4c8175563d5236c784dcf7247b7b46b08dc62815",
    ),
    "5000/DoS_GoldenEye_5000.csv": (
        3_573_908,
        "cb6f7b734168b643153cd45ce7f552e8b073b5b8a744c1a2a02763212d2cec6c",
    ),
    "5000/DoS_Hulk_5000.csv": (
        3_257_105,
        "64789076d2559ce1e4bead0fcbe2b806de2b3c5cd97771705295cafd3ed0cfb7",
    ),
    "5000/DoS_Slowhttptest_1740.csv": (
        1_171_369,
        "4159ba005254aa8b0a0c04b47844f2221369279eedf19308fa9875cc075f3534",
    ),
    "5000/DoS_Slowloris_3859.csv": (
        2_430_078,
        "8114bfec656df7e8c4b9d539640ad3b01ad50794a2faa9fb0ccf5884ca03f157",
    ),
    "5000/FTP-Patator_3972.csv": (
        2_720_284,
        "73355b1584316393ec7b367407db0e2914d18692eff3bd7b9cc91ed89daa8145",
    ),
    "5000/Heartbleed_11.csv": (
        9_625,
        "bf610cc626325778dda3e54b431cc60142f6b8bffedb1f9b8a7f9481a673ea55",
    ),
    "5000/Infiltration_-_Portscan_5000.csv": (
        2_052_366,
        "1a7a6a0906995f2eb6f2ea951b3d4ee024010e9e15783efb0a19c3c04876308d",
    ),
    "5000/Infiltration_36.csv": (
        27_709,
        "3cd57b9cd7a7a9f7fa98f2c4d2147febafe551cc9d9b86a949a6947cda576beb",
    ),
    "5000/Portscan_5000.csv": (
        1_946_889,
        "022a5885f6704f8c4ab0ef888b31e5ee1aef46b6c64fe6b3c039e51f93f31c96",
    ),
    "5000/SSH-Patator_2961.csv": (
        2_055_181,
        "07319168e4435ea24439f64ece1dcf64ad1c2c58cce9e062e9cba757aea94709",
    ),
    "5000/Web_Attack_-_Brute_Force_73.csv": (
        55_681,
        "d244df46f686a48ded36b0328ad14e80beee1c5560fede0e3f07cea02ee030d9",
    ),
    "5000/Web_Attack_-_SQL_Injection_13.csv": (
        10_030,
        "aca6ed973bf1ace011a44ddfc3914393895828666314a018e7581e27343be1e0",
    ),
    "5000/Web_Attack_-_XSS_18.csv": (
        14_577,
        "51ffc2d6d24497e11768b2b80beca3a15353d76c3e28f5c98affc24e8affb94e",
    ),
}
"""A third party's random rows of each class: each file's size and SHA-256."""
OFFICIAL_ROWS = 2_099_976
FLOWS = Edition(
    "flows",
    header=(
        "id,Flow ID,Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,"
        "Total Fwd Packet,Total Bwd packets,Total Length of Fwd Packet,Total Length of Bwd Packet,"
        "Fwd Packet Length Max,Fwd Packet Length Min,Fwd Packet Length Mean,Fwd Packet Length Std,"
        "Bwd Packet Length Max,Bwd Packet Length Min,Bwd Packet Length Mean,Bwd Packet Length Std,"
        "Flow Bytes/s,Flow Packets/s,Flow IAT Mean,Flow IAT Std,Flow IAT Max,Flow IAT Min,"
        "Fwd IAT Total,Fwd IAT Mean,Fwd IAT Std,Fwd IAT Max,Fwd IAT Min,Bwd IAT Total,Bwd IAT Mean,"
        "Bwd IAT Std,Bwd IAT Max,Bwd IAT Min,Fwd PSH Flags,Bwd PSH Flags,Fwd URG Flags,"
        "Bwd URG Flags,Fwd RST Flags,Bwd RST Flags,Fwd Header Length,Bwd Header Length,"
        "Fwd Packets/s,Bwd Packets/s,Packet Length Min,Packet Length Max,Packet Length Mean,"
        "Packet Length Std,Packet Length Variance,FIN Flag Count,SYN Flag Count,RST Flag Count,"
        "PSH Flag Count,ACK Flag Count,URG Flag Count,CWR Flag Count,ECE Flag Count,Down/Up Ratio,"
        "Average Packet Size,Fwd Segment Size Avg,Bwd Segment Size Avg,Fwd Bytes/Bulk Avg,"
        "Fwd Packet/Bulk Avg,Fwd Bulk Rate Avg,Bwd Bytes/Bulk Avg,Bwd Packet/Bulk Avg,"
        "Bwd Bulk Rate Avg,Subflow Fwd Packets,Subflow Fwd Bytes,Subflow Bwd Packets,"
        "Subflow Bwd Bytes,FWD Init Win Bytes,Bwd Init Win Bytes,Fwd Act Data Pkts,"
        "Fwd Seg Size Min,Active Mean,Active Std,Active Max,Active Min,Idle Mean,Idle Std,Idle Max,"
        "Idle Min,ICMP Code,ICMP Type,Total TCP Flow Time,Label,Attempted Category"
    ),
    parts={"complete": (OFFICIAL_ROWS, 1_582_566)},
    official_rows=OFFICIAL_ROWS,
    files={Path(path).name: size for path, (size, _) in SAMPLE.items()},
)


class CicIds2017(Official):
    """A sample of the corrected CIC-IDS2017, with 15 kinds of attack (Liu et al., CNS 2022)."""

    origin = (
        "the corrected CIC-IDS2017 from https://intrusion-detection.distrinet-research.be/CNS2022/"
    )
    downloads = on_github(
        "ScubaInstructor/fuh",
        "86d1bab5ca174da11e20bc54d9642ba6068f273a",
        {FOLDERS + path: sha256 for path, (_, sha256) in SAMPLE.items()},
    )
    editions = (FLOWS,)
    meter = staticmethod(lambda: spelt(corrected(), FLOWS.header.split(",")))
    kind = "Label"
    categories = ("Protocol", "ICMP Code", "ICMP Type", "Flow ID", "Src IP", "Dst IP", "Timestamp")
    spellings: ClassVar = {"BENIGN": "normal"}
    harmless = ("* - Attempted",)
    carried = ("Src Port", "Dst Port")
    drops: ClassVar = {
        **dict.fromkeys(["id", "Flow ID"], "an identifier"),
        **dict.fromkeys(["Src IP", "Dst IP"], ADDRESS),
        **dict.fromkeys(["Src Port", "Dst Port"], PORT),
        "Timestamp": CLOCK,
        "Attempted Category": LABEL,
    }

    target: Target = "two-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""

    def notes(self, frame: pd.DataFrame) -> list[str]:
        sample = "This is a sample, so the classes' shares may not be those of the capture."
        return [sample] if len(frame) < OFFICIAL_ROWS else []
