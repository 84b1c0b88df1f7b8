"""UNSW-NB15."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import sage_bench as sb
from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, PORT, Official, Target
from sage_builtin.meters import argus

if TYPE_CHECKING:
    import pandas as pd

PARTITIONS = Edition(
    "partitions",
    header=(
        "id,dur,proto,service,state,spkts,dpkts,sbytes,dbytes,rate,sttl,dttl,sload,dload,sloss,"
        "dloss,sinpkt,dinpkt,sjit,djit,swin,stcpb,dtcpb,dwin,tcprtt,synack,ackdat,smean,dmean,"
        "trans_depth,response_body_len,ct_srv_src,ct_state_ttl,ct_dst_ltm,ct_src_dport_ltm,"
        "ct_dst_sport_ltm,ct_dst_src_ltm,is_ftp_login,ct_ftp_cmd,ct_flw_http_mthd,ct_src_ltm,"
        "ct_srv_dst,is_sm_ips_ports,attack_cat,label"
    ),
    parts={  # mirrors swap the two files' names, so only their rows tell them apart
        "training and testing": (257_673, 93_000),
        "training": (175_341, 56_000),
        "testing": (82_332, 37_000),
    },
    official_rows=257_673,
)
RAW = Edition(
    "raw",
    header=(
        "srcip,sport,dstip,dsport,proto,state,dur,sbytes,dbytes,sttl,dttl,sloss,dloss,service,"
        "sload,dload,spkts,dpkts,swin,dwin,stcpb,dtcpb,smeansz,dmeansz,trans_depth,res_bdy_len,"
        "sjit,djit,stime,ltime,sintpkt,dintpkt,tcprtt,synack,ackdat,is_sm_ips_ports,ct_state_ttl,"
        "ct_flw_http_mthd,is_ftp_login,ct_ftp_cmd,ct_srv_src,ct_srv_dst,ct_dst_ltm,ct_src_ltm,"
        "ct_src_dport_ltm,ct_dst_sport_ltm,ct_dst_src_ltm,attack_cat,label"
    ),
    parts={"raw": (2_540_047, 2_218_764)},
    official_rows=2_540_047,
    headless=True,
    rename={
        "smeansz": "smean",
        "dmeansz": "dmean",
        "res_bdy_len": "response_body_len",
        "sintpkt": "sinpkt",
        "dintpkt": "dinpkt",
    },
    unlabelled="normal",
    notes=[
        "Raw files: `rate` is computed as the partitions have it, and an empty HTTP or FTP count "
        "is 0, since only some of the files leave them empty."
    ],
)
MIRROR = (
    "https://huggingface.co/datasets/Mireu-Lab/UNSW-NB15/resolve/"
    "3eb02c4a0a29866b7abcb5ef77c45cf4fcc8f6b0"
)


class UnswNb15(Official):
    """Flows of a cyber range with nine kinds of attack (Moustafa and Slay, MilCIS 2015).

    The two partitions are pooled and split anew, since each holds many copies of its own rows.
    """

    origin = (
        "UNSW_NB15_training-set.csv and UNSW_NB15_testing-set.csv from "
        "https://research.unsw.edu.au/projects/unsw-nb15-dataset"
    )
    downloads = (
        sb.Download(
            "UNSW_NB15_training-set.csv",
            f"{MIRROR}/test.csv",
            "bec7dd5ec88dc2a0ccc7a07879d338395ed7421750f675fd0339e07dfe0648fa",
        ),
        sb.Download(
            "UNSW_NB15_testing-set.csv",
            f"{MIRROR}/train.csv",
            "734fe6642edf758f7c94d7d9149426b49d202fe8e7bf0bef47392489c3c0a559",
        ),
    )
    meter = staticmethod(argus.unsw_nb15)
    editions = (PARTITIONS, RAW)
    kind = "attack_cat"
    categories = ("proto", "service", "state", "srcip", "dstip")
    spellings: ClassVar = {"Backdoors": "Backdoor"}
    drops: ClassVar = {
        "id": "a row number, and the rows are in order of class",
        **dict.fromkeys(["srcip", "dstip"], ADDRESS),
        **dict.fromkeys(["sport", "dsport"], PORT),
        **dict.fromkeys(["stime", "ltime"], CLOCK),
        "label": LABEL,
    }

    target: Target = "two-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""

    def repairs(self) -> dict[str, sb.Repair]:
        counts = ("ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd")
        return super().repairs() | {
            **dict.fromkeys(counts, sb.Repair(absent_is_zero=True)),
            "rate": sb.Repair(rate=sb.Rate(columns=["spkts", "dpkts"], less=1, per="dur")),
        }

    def notes(self, frame: pd.DataFrame) -> list[str]:
        ttl = "The TTL columns are kept, though in this testbed they alone tell most attacks."
        return [ttl] if "sttl" in frame else []
