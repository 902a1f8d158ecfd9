"""Write the catalogue of TCIA's paired series, from the Imaging Data Commons' own index.

The index is too large to depend on, so only this script needs it:

    pip install --upgrade idc-index-data pyarrow && python tools/make_catalogue.py
"""

import dataclasses

import idc_index_data
import pandas as pd

from ldct_bench.data.open_data.bucket import NAME
from ldct_bench.data.open_data.catalogue import TCIA, Series
from ldct_bench.data.peer_split import ROLE_OF

COLUMNS = {
    "PatientID": "patient",
    "SeriesInstanceUID": "series_uid",
    "crdc_series_uuid": "uuid",
    "instanceCount": "files",
    "series_size_MB": "size_mb",
}


def tcia_pairs() -> pd.DataFrame:
    index = pd.read_parquet(
        idc_index_data.IDC_INDEX_PARQUET_FILEPATH, filters=[("collection_id", "==", "ldct_and_projection_data")]
    ).rename(columns=COLUMNS)
    index["scan"] = index["SeriesDescription"].str.lower().str.extract(r"^(low|full) dose images$")
    images = index.dropna(subset="scan")
    pairs = images[images.groupby("patient")["scan"].transform("nunique") == 2]
    pairs = pairs.assign(
        body_part=pairs["patient"].str[0].map({"C": "chest", "L": "abdomen"}), split=pairs["patient"].map(ROLE_OF)
    )
    assumptions = {
        "every series is CC BY 4.0": (pairs["license_short_name"] == "CC BY 4.0").all(),
        f"every series lies in {NAME}": (pairs["aws_bucket"] == NAME).all(),
        "every patient is a chest or an abdomen": pairs["body_part"].notna().all(),
        "every patient is in ldct-benchmark's split": pairs["split"].notna().all(),
        "a patient has one series at each dose": not pairs.duplicated(["patient", "scan"]).any(),
        "both doses have equally many files": (pairs.groupby("patient")["files"].nunique() == 1).all(),
    }
    if broken := [assumption for assumption, holds in assumptions.items() if not holds]:
        raise SystemExit(f"It is no longer true that {'; '.join(broken)}. Nothing was written.")
    return pairs.sort_values(["patient", "scan"])[[field.name for field in dataclasses.fields(Series)]]


if __name__ == "__main__":
    table = tcia_pairs()
    table.to_csv(TCIA.catalogue, index=False, float_format="%.2f", lineterminator="\n")
    print(f"{len(table)} series from idc-index-data {idc_index_data.__version__} are in {TCIA.catalogue}")
