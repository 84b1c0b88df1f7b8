"""Real meters see in a written capture the packets that were written."""

import pandas as pd
import pytest

from benchmarks import captures, flow_meters

PACKETS = {
    "argus": "TotPkts",
    "nfpcapd": "ipkt",
    "nfstream": "bidirectional_packets",
    "cicflowmeter": "tot_fwd_pkts + tot_bwd_pkts - 1",  # it counts a row's first packet twice
}


@pytest.fixture(params=["generated", "wedjat"])
def packets(request):
    if request.param == "generated":
        return captures.generated(40, seed=0)
    return captures.wedjat(40, 0, request.getfixturevalue("data_dir") / "packets" / "wedjat")


@pytest.mark.parametrize("meter", flow_meters.METERS)
def test_a_meter_counts_the_packets_of_each_flow(meter, packets, tmp_path):
    if needed := flow_meters.missing(meter):
        pytest.skip(f"needs {needed}")
    packets = packets.assign(flow=packets["flow"] * 1000)  # enough for several client addresses
    table = flow_meters.METERS[meter](captures.write(packets, tmp_path / "flows.pcap"))
    counted = table.eval(PACKETS[meter]).groupby(table["flow"]).sum()
    pd.testing.assert_series_equal(counted, packets.groupby("flow").size(), check_names=False)


def test_a_packet_that_cannot_exist_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a TCP header of 40"):
        captures.write(captures.generated(3, seed=0).assign(header=24), tmp_path / "flows.pcap")
