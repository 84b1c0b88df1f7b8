"""ToN-IoT's network flows."""

from typing import ClassVar

from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, LABEL, PORT, Official, Target, on_github
from sage_builtin.meters import zeek

FLOWS = Edition(
    "flows",
    header=(
        "src_ip,src_port,dst_ip,dst_port,proto,service,duration,src_bytes,dst_bytes,conn_state,"
        "missed_bytes,src_pkts,src_ip_bytes,dst_pkts,dst_ip_bytes,dns_query,dns_qclass,dns_qtype,"
        "dns_rcode,dns_AA,dns_RD,dns_RA,dns_rejected,ssl_version,ssl_cipher,ssl_resumed,"
        "ssl_established,ssl_subject,ssl_issuer,http_trans_depth,http_method,http_uri,http_version,"
        "http_request_body_len,http_response_body_len,http_status_code,http_user_agent,"
        "http_orig_mime_types,http_resp_mime_types,weird_name,weird_addl,weird_notice,label,type"
    ),
    parts={"train_test_network": (211_043, 50_000)},
    official_rows=211_043,
    files={"train_test_network.csv": 29_902_775},
    notes=["train_test_network is the authors' own sample of their captures. It has no clock."],
)
JOINED = [name for name in FLOWS.columns if name.startswith(("ssl_", "http_", "weird_"))]
"""Fields of Zeek's other logs. 34% of normal HTTP flows have theirs, and 0.1% of malicious ones."""


class TonIot(Official):
    """Zeek flows of an IoT testbed with nine kinds of attack (Moustafa, 2021)."""

    origin = "train_test_network.csv from https://research.unsw.edu.au/projects/toniot-datasets"
    downloads = on_github(
        "Elenasanzdelgado/Sistema-What-If",
        "0d4b856047ade02ddec9bc4d94145d337de7f106",
        {"TON_IoT.zip": "45ced817f21ff744bb80655f9a8102e01509e8afd916fd6ce04229e057200c15"},
    )
    meter = staticmethod(zeek.ton_iot)
    editions = (FLOWS,)
    kind = "type"
    categories = (
        *("src_ip", "dst_ip", "proto", "service", "conn_state"),
        *(name for name in FLOWS.columns if name.startswith("dns_")),
        *(name for name in JOINED if not name.endswith(("_len", "_depth"))),
    )
    carried = ("src_port", "dst_port")
    drops: ClassVar = {
        **dict.fromkeys(["src_ip", "dst_ip"], ADDRESS),
        **dict.fromkeys(["src_port", "dst_port"], PORT),
        "dns_query": "a host's name, which tells the testbed's targets",
        **dict.fromkeys(JOINED, "filled in for few flows, and those mostly normal"),
        "label": LABEL,
    }

    target: Target = "two-class"
    """Tell attacks from normal traffic, or also the kinds of attack from each other."""
