"""Write the catalogues of the series that `download` knows, from the Imaging Data Commons' own index.

The index is too large to depend on, so only this script needs it:

    pip install --upgrade idc-index-data pyarrow && python tools/make_catalogue.py
"""

import dataclasses

import idc_index_data
import pandas as pd

from ldct_bench.data.open_data.bucket import NAME
from ldct_bench.data.open_data.catalogue import CT4HARMONIZATION, TCIA, Series
from ldct_bench.data.peer_split import ROLE_OF

COLUMNS = {
    "PatientID": "patient",
    "SeriesInstanceUID": "series_uid",
    "crdc_series_uuid": "uuid",
    "instanceCount": "files",
    "series_size_MB": "size_mb",
}


SCANNER, REPEATS = "A1", (1, 2)


def _index(collection_id: str) -> pd.DataFrame:
    filters = [("collection_id", "==", collection_id)]
    return pd.read_parquet(idc_index_data.IDC_INDEX_PARQUET_FILEPATH, filters=filters).rename(columns=COLUMNS)


def _catalogue(series: pd.DataFrame, assumptions: dict[str, bool]) -> pd.DataFrame:
    assumptions = assumptions | {
        "every series is CC BY 4.0": (series["license_short_name"] == "CC BY 4.0").all(),
        f"every series lies in {NAME}": (series["aws_bucket"] == NAME).all(),
    }
    if broken := [assumption for assumption, holds in assumptions.items() if not holds]:
        raise SystemExit(f"It is no longer true that {'; '.join(broken)}. Nothing was written.")
    return series.sort_values(["patient", "scan"])[[field.name for field in dataclasses.fields(Series)]]


def tcia_pairs() -> pd.DataFrame:
    index = _index("ldct_and_projection_data")
    index["scan"] = index["SeriesDescription"].str.lower().str.extract(r"^(low|full) dose images$")
    images = index.dropna(subset="scan")
    pairs = images[images.groupby("patient")["scan"].transform("nunique") == 2]
    pairs = pairs.assign(
        body_part=pairs["patient"].str[0].map({"C": "chest", "L": "abdomen"}), split=pairs["patient"].map(ROLE_OF)
    )
    assumptions = {
        "every patient is a chest or an abdomen": pairs["body_part"].notna().all(),
        "every patient is in ldct-benchmark's split": pairs["split"].notna().all(),
        "a patient has one series at each dose": not pairs.duplicated(["patient", "scan"]).any(),
        "both doses have equally many files": (pairs.groupby("patient")["files"].nunique() == 1).all(),
    }
    return _catalogue(pairs, assumptions)


def phantom_repeats() -> pd.DataFrame:
    index = _index("ct4harmonization_multicentric")
    pattern = rf"^{SCANNER}_Harmonized_(\d+mGy)_(FBP|IR) - #({'|'.join(map(str, REPEATS))})$"
    parts = index.loc[index["Modality"] == "CT", "SeriesDescription"].str.extract(pattern).dropna()
    scans = index.loc[parts.index].assign(
        patient=SCANNER, body_part="phantom", split="", scan=parts.agg("-".join, axis=1)
    )
    assumptions = {
        "each repeat has five doses and two reconstructions": len(scans)
        == scans["scan"].nunique()
        == 10 * len(REPEATS),
        "all series have equally many files": scans["files"].nunique() == 1,
    }
    return _catalogue(scans, assumptions)


if __name__ == "__main__":
    for path, table in {TCIA.catalogue: tcia_pairs(), CT4HARMONIZATION.catalogue: phantom_repeats()}.items():
        table.to_csv(path, index=False, float_format="%.2f", lineterminator="\n")
        print(f"{len(table)} series from idc-index-data {idc_index_data.__version__} are in {path}")
