"""What a report says beside a score, so that it is not misread."""

import pandas as pd

THREE = {"none": [0.3, 0.31, 0.32], "armour": [0.8, 0.81, 0.83], "cloak": [0.7, 0.72, 0.72]}


def with_rates(results, distinct, **changes):
    for record in results["records"]:
        record |= changes.get(record["system"], {})
        for rate, count in zip(("detection_rate", "false_alarm_rate"), distinct, strict=True):
            value = record[rate]
            record[f"{rate}_interval"] = [max(0, value - 0.02), min(1, value + 0.03)]
            record[f"{rate}_distinct"] = count
    return results


def test_a_rate_has_its_rows_and_an_interval_within_0_and_100(make, markdown, tmp_path):
    scores = {"none": [0.5, 0.51, 0.52], "armour": [1.0, 0.99, 0.9]}
    page = markdown(with_rates(make(scores, tracks=["evasion"]), (300, 200)))
    assert "| none | 4.0 (2.0\N{EN DASH}7.0) |" in page
    assert "96.3 (82.7\N{EN DASH}100.0)" in page  # the seeds leave more open than the rows
    assert "rests on 300 distinct rows. The false-alarm rate rests on 200" in page
    table = pd.read_csv(tmp_path / "tables/evasion-plant.csv").set_index("System")
    assert list(table.loc["none", ["False alarms low", "False alarms high"]]) == [2, 7]


def test_a_rate_of_a_few_dozen_rows_is_withheld_and_ranks_nothing(make, markdown):
    page = markdown(with_rates(make(THREE, tracks=["evasion"]), (300, 25)))
    assert "| armour | withheld | 95.0 (93.0" in page
    assert "no system can be ranked" in page
    assert "25 distinct rows, and is withheld" in page
    assert "| 4.0" not in page


def test_evasion_is_decided_by_attack_against_benign(make, markdown):
    results = make(THREE, tracks=["evasion"])
    page = markdown(with_rates(results, (300, 200), armour={"false_alarm_rate": 0.5}))
    assert "**cloak** wins with 83.7 ±1.4 balanced accuracy of attack against benign" in page
    assert page.index("| cloak |") < page.index("| armour |")


def test_a_stored_many_class_detection_rate_that_was_not_attacked_is_left_out(make, markdown):
    results = make({"none": [0.3]}, tracks=["worst-case"], classes={"a": 1, "b": 1, "c": 1})
    assert "| none | 30.0 | 30.0 | n/a | 4.0 |" in markdown(results)
    assert "| none | 30.0 | 30.0 | 30.0 (28.0" in markdown(with_rates(results, (300, 200)))


def test_a_system_that_scores_higher_attacked_than_clean_earns_no_bold(make, markdown):
    results = make(THREE)
    for record in results["records"]:
        record["macro_f1"] += 0.16 * ((record["system"], record["attack"]) == ("armour", "pgd"))
    page = markdown(results)
    assert "armour scores higher under pgd than on clean rows" in page
    assert "reads the perturbation" in page
    assert "**" not in page


def test_a_selector_is_compared_with_the_member_that_is_best_on_the_test_rows(make, markdown):
    results = make(
        THREE | {"chosen": THREE["cloak"], "sage": [0.77] * 3}, selectors=["sage", "chosen"]
    )
    claims = [{"text": "t", "system": "sage", "rival": r} for r in ("chosen", "best-on-test")]
    results["suite"]["report"] = {"claims": claims}
    page = markdown(results)
    assert "| average | 71.3 ±2.9 | 77.0 ±0.0 | 81.3 ±3.8 | 31.0 ±2.5 |" in page
    assert "best-on-test is armour" in page
    verdicts = [line.split(" | ")[-1] for line in page.splitlines() if line.startswith("| t |")]
    assert verdicts == ["holds |", "fails |"]


def test_another_track_ranks_each_system_by_its_worst_attack(make, markdown):
    results = make({"steady": [0.6], "masked": [0.9]})
    results["tracks"] = {"trial": {"title": "A trial", "about": "", "metric": "accuracy"}}
    for record in results["records"]:
        record["track"] = "trial"
        record["accuracy"] -= 0.5 * ((record["system"], record["attack"]) == ("masked", "pgd"))
    page = markdown(results)
    assert "steady scores highest, with 60.0 accuracy under its worst attack" in page
    assert "| steady | 95.0 | 60.0 | 60.0 | 60.0 |\n| masked | 95.0 | 40.0 | 90.0 | 40.0 |" in page
