"""What reports say about a method, taken from the method itself."""

from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.store.records import JobSpec, MethodCard


def title_of(kind: type[Denoiser], variant: str, train_dose: str) -> str:
    title = f"{kind.title}:{variant}" if variant else kind.title
    return title if train_dose == "all" else f"{title} @{100 * float(train_dose):g}%"


def method_card(method: Denoiser, title: str, job: JobSpec | None = None) -> MethodCard:
    """Return what reports say about a method.

    It may know more about itself after its fit, so a job asks before and after.
    """
    labels, departures = (
        [*method.labels(), *method.common_labels()],
        [*method.departures(), *method.common_departures()],
    )
    if not method.sees_neighbours:
        labels.append("no neighbours")
        departures.append("Most training slices have no neighbours, so it was trained and tested on single slices.")
    if job and job.tuning_trials:
        labels.append("tuned")
    if job and job.start_from:
        labels.append("warm start")
    if job and job.ranks > 1:
        labels.append(f"{job.ranks} ranks")
    return MethodCard(
        title=title,
        control=method.control,
        only_tuned=method.fit_only_tunes and method.dose_table is not None,
        citation=method.citation,
        reconstructed=method.reconstructed,
        labels=labels,
        departures=departures,
    )
