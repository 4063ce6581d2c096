"""Write INVENTED data for the tutorials into the working folder. No row or picture is of a real person.

    clinic.csv, other_site.csv     heart-attack patients, and whether they died
    old_score.csv                  the equation of a "published" risk score for them
    cohort.csv, other_cohort.csv   cancer patients, and whether they relapsed during follow-up
    xrays.csv, xrays/, new_xrays/  cartoons of chests, some with a finding drawn in

Results on them show how rarefit works, and nothing about medicine.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

TABLES = ("clinic.csv", "other_site.csv", "old_score.csv", "cohort.csv", "other_cohort.csv")
OUTPUTS = (*TABLES, "xrays.csv", "xrays", "new_xrays")

rng = np.random.default_rng(0)


def patients(site: str, n: int, extra_log_odds: float) -> pd.DataFrame:
    """The true odds ratios are 1.07 a year, 0.98 a mmHg, 1.5 for diabetes, and 2 and 5 for Killip II, III."""
    age, pressure = rng.normal(62, 11, n).round(), rng.normal(130, 22, n).round()
    killip, diabetes = rng.choice(3, n, p=[0.8, 0.15, 0.05]), rng.random(n) < 0.18
    odds = 0.04 * 1.07 ** (age - 62) * 0.98 ** (pressure - 130) * 1.5**diabetes * np.array([1, 2, 5])[killip]
    columns = {
        "record_id": [f"invented-{site}{k:04}" for k in range(n)],
        "age": age,
        "sex": rng.choice(["female", "male"], n),
        "systolic": pressure,
        "killip": np.array(["I", "II", "III"])[killip],
        "diabetes": np.where(diabetes, "yes", "no"),
        "death": np.where(np.log(odds) + extra_log_odds + rng.logistic(size=n) > 0, "yes", "no"),
    }
    return pd.DataFrame(columns)


def cohort(site: str, n: int, extra_log_odds: float) -> pd.DataFrame:
    """Follow-up ends at a relapse, or else after 1 to 10 years. The log odds are of a relapse within five."""
    size, nodes = rng.lognormal(3, 0.45, n).round(), rng.negative_binomial(1, 0.3, n)
    grade = rng.choice(3, n, p=[0.2, 0.5, 0.3])
    log_odds = -4.3 + 0.8 * np.log(size) + 0.8 * np.log1p(nodes) + 0.5 * grade + extra_log_odds
    relapse, last_contact = rng.exponential(5 / np.logaddexp(0, log_odds)), rng.uniform(1, 10, n)
    columns = {
        "record_id": [f"invented-{site}{k:04}" for k in range(n)],
        "size_mm": size,
        "nodes": nodes,
        "grade": np.array(["I", "II", "III"])[grade],
        "relapse": np.where(relapse <= last_contact, "yes", "no"),
        "years": np.minimum(relapse, last_contact).round(2),
    }
    return pd.DataFrame(columns)


def chest(findings: list[str]) -> Image.Image:
    """Two dark lungs. An effusion fills the base of one, and a mass is a spot. Some are too slight to see."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    lungs = np.hypot((abs(x) - 0.42) / rng.uniform(0.26, 0.34), y / rng.uniform(0.6, 0.75)) < 1
    side = rng.choice([-1, 1])
    if "Effusion" in findings:
        lungs &= (side * x < 0) | (y < rng.uniform(0.3, 0.8))
    grey = np.where(lungs, 60.0, 170.0)
    if "Mass" in findings:
        distance = np.hypot(x - 0.42 * side, y - rng.uniform(-0.4, 0.1))
        grey += rng.uniform(0, 50) * (distance < 0.12)
    return Image.fromarray(rng.normal(grey, 8).clip(0, 255).astype(np.uint8))


def xrays(folder: Path, findings: list[list[str]]) -> pd.DataFrame:
    """Each patient has two images."""
    folder.mkdir()
    names = [f"invented_{k:03}.png" for k in range(len(findings))]
    for name, present in zip(names, findings, strict=True):
        chest(present).save(folder / name)
    labels = ["|".join(present) or "No Finding" for present in findings]
    return pd.DataFrame(
        {"Image Index": names, "Finding Labels": labels, "Patient ID": np.arange(len(names)) // 2}
    )


if __name__ == "__main__":
    if taken := [name for name in OUTPUTS if Path(name).exists()]:
        sys.exit(f"{taken[0]} exists already. Run this in an empty folder.")
    patients("A", 4000, 0).to_csv("clinic.csv", index=False)
    patients("B", 2000, 0.4).to_csv("other_site.csv", index=False)
    score = {"(intercept)": 0.0004, "age": 1.08, "killip=II": 1.8, "killip=III": 4}
    pd.DataFrame(score.items(), columns=["term", "odds_ratio"]).to_csv("old_score.csv", index=False)
    drawn = [[name for name in ("Effusion", "Mass") if rng.random() < 0.25] for _ in range(120)]
    xrays(Path("xrays"), drawn).to_csv("xrays.csv", index=False)
    xrays(Path("new_xrays"), [["Mass"], ["Effusion"], []])
    cohort("C", 2500, 0).to_csv("cohort.csv", index=False)
    cohort("D", 1600, 0.6).to_csv("other_cohort.csv", index=False)
    print("Wrote invented data:", ", ".join(OUTPUTS))
