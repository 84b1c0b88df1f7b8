import sage_bench as sb

QUIRKS = [
    sb.Log(
        meter="Zeek",
        begins=r"#(separator |fields\t|types\t|close\t)|\d{9,10}\.\d+\tC[0-9A-Za-z]{5,}\t",
        header="#fields\t",
        restart="#separator ",
        for_a_tab="   ",  # before the label columns of IoT-23
    ),
    sb.SparseRecords(keys=("ts", "uid"), unset="-"),
]
