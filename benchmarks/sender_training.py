"""Nets trained within an epsilon and against the sender, under the evasion search."""

import pandas as pd

import sage_bench as sb
from benchmarks import common

SUITE = {
    "datasets": [{"use": name, "max_rows": 40_000} for name in ("unsw-nb15", "ton-iot")],
    "defenses": [
        entry
        for name in ("pgd-at", "trades", "certified")
        for entry in (name, {"use": name, "name": f"{name}-large", "threat": "large"})
    ],
    "tracks": {"evasion": {}},
}


def main() -> None:
    results = sb.run(SUITE)
    timings = pd.DataFrame(timing.model_dump() for timing in results.timings)
    seconds = timings.query("stage == 'train'").groupby(["dataset", "name"]).seconds.sum()
    for dataset, records in results.frame().groupby("dataset", sort=False):
        records = records.fillna({"budget": "unattacked"})
        found = records.pivot_table("detection_rate", "system", "budget", sort=False)
        large = records.query("budget == 'large'").set_index("system")
        found["proven at large"] = large["certified_detection_rate"]
        found["false alarms"] = large["false_alarm_rate"]
        found = (100 * found).assign(**{"training, s": seconds[dataset]})
        common.show(
            f"Detection on {dataset}, in %",
            ["System", *found],
            found.round(1).fillna("").itertuples(),
            "At a target of 1% false alarms; 40,000 rows and one seed.",
        )
