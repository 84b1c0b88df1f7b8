"""X-IIoTID."""

from typing import ClassVar

from sage_builtin.datasets.editions import Edition
from sage_builtin.datasets.official import ADDRESS, CLOCK, LABEL, PORT, Official
from sage_builtin.meters import zeek

FLOWS = Edition(
    "flows",
    header=(
        "Date,Timestamp,Scr_IP,Scr_port,Des_IP,Des_port,Protocol,Service,Duration,Scr_bytes,"
        "Des_bytes,Conn_state,missed_bytes,is_syn_only,Is_SYN_ACK,is_pure_ack,is_with_payload,"
        "FIN or RST,Bad_checksum,is_SYN_with_RST,Scr_pkts,Scr_ip_bytes,Des_pkts,Des_ip_bytes,"
        "anomaly_alert,total_bytes,total_packet,paket_rate,byte_rate,Scr_packts_ratio,"
        "Des_pkts_ratio,Scr_bytes_ratio,Des_bytes_ratio,Avg_user_time,Std_user_time,Avg_nice_time,"
        "Std_nice_time,Avg_system_time,Std_system_time,Avg_iowait_time,Std_iowait_time,"
        "Avg_ideal_time,Std_ideal_time,Avg_tps,Std_tps,Avg_rtps,Std_rtps,Avg_wtps,Std_wtps,"
        "Avg_ldavg_1,Std_ldavg_1,Avg_kbmemused,Std_kbmemused,Avg_num_Proc/s,Std_num_proc/s,"
        "Avg_num_cswch/s,std_num_cswch/s,OSSEC_alert,OSSEC_alert_level,Login_attempt,"
        "Succesful_login,File_activity,Process_activity,read_write_physical.process,is_privileged,"
        "class1,class2,class3"
    ),
    parts={"complete": (820_834, 421_417)},
    official_rows=820_834,
    files={"X-IIoTID dataset.csv": 355_308_902},
)


class XIiotid(Official):
    """Flows and host statistics with nine kinds of attack (Al-Hawawreh et al., IEEE IoT-J 2022).

    Rows with missing cells stay: dropping them would remove all ransomware.
    """

    origin = (
        '"X-IIoTID dataset.csv" from IEEE DataPort (https://doi.org/10.21227/mpb6-py55) or '
        "https://www.kaggle.com/datasets/munaalhawawreh/xiiotid-iiot-intrusion-dataset"
    )
    meter = staticmethod(zeek.x_iiotid)
    editions = (FLOWS,)
    kind = "class2"
    categories = ("Protocol", "Service", "Date", "Scr_IP", "Des_IP", "class1", "class3")
    spellings: ClassVar = {"Lateral _movement": "Lateral_movement"}
    drops: ClassVar = {
        **dict.fromkeys(["Date", "Timestamp"], CLOCK),
        **dict.fromkeys(["Scr_IP", "Des_IP"], ADDRESS),
        **dict.fromkeys(["Scr_port", "Des_port"], PORT),
        **dict.fromkeys(
            ["anomaly_alert", "OSSEC_alert", "OSSEC_alert_level"], "another detector's verdict"
        ),
        **dict.fromkeys(["class1", "class3"], LABEL),
    }
