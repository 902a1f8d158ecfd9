"""The report of 20 methods on 2,200 slices, blown up from a finished run of one fold: `large_report.py RUN SCRATCH`.

Images are links to the run's, and scores are its own with noise added, so that each method has other worst slices.
"""

import shutil
import sys
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd

from ldct_bench import Results
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.tables import read_table, write_table

METHODS, SLICES, SUBJECTS = 20, 2200, 10


def link(target: Path, source: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source)


def blow_up(run: Results, large: RunFolder) -> None:
    sources, rng = list(islice(cycle(run.data.tested), SLICES)), np.random.default_rng(0)
    small = [run.data.index.entries[number] for number in sources]
    entries = [replace(one, subject=f"G{1 + n * SUBJECTS // SLICES:02d}", slice=n) for n, one in enumerate(small)]
    index = replace(run.data.index, title="Generated copies", entries=tuple(entries))
    split = replace(run.data.splits[0], train=(), validation=(), test=tuple(range(SLICES)))
    regions = {n: run.scoring.regions.get(number, []) for n, number in enumerate(sources)}
    large.write(run.run)
    large.write(run.data.model_copy(update={"index": index, "splits": [split]}))
    large.write(run.scoring.model_copy(update={"regions": regions}))
    for entry, source in zip(entries, small, strict=True):
        link(large.reference(entry), run.folder.reference(source))

    models = [job for job in run.jobs if not job.card.control]
    jobs = [(job, job) for job in run.jobs]
    for job in islice(cycle(models), METHODS - len(models)):
        card = job.card.model_copy(update={"title": f"{job.card.title} {len(jobs)}"})
        jobs.append((job.model_copy(update={"method": f"copy{len(jobs)}", "card": card}), job))
    for job, source in jobs:
        large.job(job).write(job.model_copy(update={"exhibits": job.exhibits if job is source else {}}))
        if job is source and job.exhibits:
            link(large.job(job).path / "figures", run.folder.job(job).path / "figures")
        for n, number in enumerate(sources):
            link(large.job(job).output(n), run.folder.job(source).output(number))

    places = pd.DataFrame([(*a.place, b.subject, b.slice) for a, b in zip(small, entries, strict=True)])
    places.columns = ["subject", "series", "slice", "new_subject", "new_slice"]
    for name in ("scores", "protocols", "shifts", "costs"):
        table = read_table(run.path / f"{name}.csv")
        table = pd.concat(table[table["method"] == source.method].assign(method=job.method) for job, source in jobs)
        if name != "costs":
            table = table.merge(places)
            table["subject"], table["slice"] = table.pop("new_subject"), table.pop("new_slice")
            table["value"] *= rng.normal(1, 0.01, len(table))
        write_table(large.path / f"{name}.csv", table)


if __name__ == "__main__":
    folder = RunFolder(Path(sys.argv[2], "large-report").absolute())
    shutil.rmtree(folder.path, ignore_errors=True)
    blow_up(Results(sys.argv[1]), folder)
    started = time.perf_counter()
    write_reports(folder, Display(quiet=True), always=True)
    page = folder.report / "index.html"
    print(f"{page}: {page.stat().st_size / 1e6:.1f} MB. All reports took {time.perf_counter() - started:.0f} s.")
