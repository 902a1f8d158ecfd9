"""What a page shows. Whatever an earlier page showed is chosen first, and keeps its code, so that no work is redone."""

import secrets
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.threads import in_threads
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.images import belongs_to, case_number, is_current, is_test, shown_hash
from ldct_bench.store.reader_key import BlindedImage, Page, ReaderKey


def earlier_cases(key: ReaderKey, last: Page | None) -> list[str]:
    """List the cases that any page has shown, with the last page's first."""
    return list(dict.fromkeys([*key.cases_of(last), *(image.case for image in key.images.values())]))


def spread_cases(summary: Summary, shown: Sequence[str], numbers: Sequence[int], count: int) -> list[int]:
    """Choose `count` of these test pairs, beginning with the cases already `shown`.

    Each further one is of a subject with the fewest so far, and far from those chosen.
    """
    places = {number: place for place, number in enumerate(numbers)}
    earlier = [case_number(case) for case in shown if is_test(case)]
    chosen = [number for number in earlier if number in places][:count]
    if not chosen:
        by_subject: dict[str, list[int]] = {}
        for number in numbers:
            by_subject.setdefault(summary.tested[number].subject, []).append(number)
        for subject_numbers in evenly_spaced(list(by_subject.values()), count):
            chosen += evenly_spaced(subject_numbers, max(1, count // len(by_subject)))
    while len(chosen) < min(count, len(numbers)):
        subjects = [summary.tested[number].subject for number in chosen]
        merits = {
            number: (
                -subjects.count(summary.tested[number].subject),
                min(abs(place - places[chosen_number]) for chosen_number in chosen),
            )
            for number, place in places.items()
            if number not in chosen
        }
        chosen.append(max(merits, key=merits.__getitem__))
    return chosen


def spread_scans(shown: Sequence[str], scans: int, count: int) -> list[int]:
    """Choose `count` of the scans without a reference."""
    earlier = [case_number(case) for case in shown if not is_test(case)]
    chosen = [number for number in earlier if number < scans][:count]
    return chosen + evenly_spaced([number for number in range(scans) if number not in chosen], count - len(chosen))


def _new_code(key: ReaderKey, image: BlindedImage) -> str:
    key.images[code := f"img-{secrets.token_hex(6)}"] = image
    return code


def codes_for(summary: Summary, key: ReaderKey, wanted: Sequence[tuple[str, tuple[str, ...]]]) -> list[str]:
    """Return a code for each case with one method, or with two to choose between. New ones are added to `key`."""
    known: dict[tuple[str, frozenset[str]], str] = {}
    earlier = {
        code: shown for code, shown in key.images.items() if not shown.repeat_of and belongs_to(summary, shown.case)
    }
    are_current = in_threads(partial(is_current, summary), list(earlier.values()))
    for code, image in compress(earlier.items(), are_current):
        image.pixels = image.pixels or shown_hash(summary, image.case, image.methods)
        known.setdefault((image.case, frozenset(image.methods)), code)

    def new_image(case_and_methods: tuple[str, tuple[str, ...]]) -> BlindedImage:
        case, methods = case_and_methods
        first, *rest = order = tuple(secrets.SystemRandom().sample(methods, len(methods)))
        return BlindedImage(case=case, method=first, other="".join(rest), pixels=shown_hash(summary, case, order))

    unknown = [(case, methods) for case, methods in wanted if (case, frozenset(methods)) not in known]
    for image in in_threads(new_image, unknown):
        if image.pixels:
            known[image.case, frozenset(image.methods)] = _new_code(key, image)
    return list(filter(None, (known.get((case, frozenset(methods))) for case, methods in wanted)))


def _second_showing(key: ReaderKey, code: str, decoy_for: str = "") -> str:
    return _new_code(key, key.images[code].model_copy(update={"repeat_of": code, "decoy_for": decoy_for}))


def repeats_for(key: ReaderKey, codes: Sequence[str], count: int) -> list[str]:
    """Return second codes for `count` of these, drawn at random. No image ever gets a third."""
    seconds = {image.repeat_of: code for code, image in key.images.items() if image.repeat_of in codes}
    earlier = [code for code, second in seconds.items() if not key.images[second].decoy_for]
    unrepeated = sorted(set(codes) - set(seconds))  # codes are random, and so is their order
    chosen = list(dict.fromkeys([*earlier, *unrepeated, *seconds]))[:count]
    return [seconds.get(code) or _second_showing(key, code) for code in chosen]


def excess_of_one_method(key: ReaderKey, codes: Sequence[str], last_codes: Sequence[str]) -> list[str]:
    """Return the codes by which one method outnumbers all others among the images that a page adds.

    A forced choice has none, since its sides are random.
    """
    added = {code: key.images[code] for code in codes if code not in last_codes and not key.images[code].other}
    if not last_codes or all(image.repeat_of for image in added.values()):
        return []
    ((method, count),) = Counter(image.method for image in added.values()).most_common(1)
    return [code for code, image in added.items() if image.method == method][: max(0, 2 * count - len(added))]


def decoys_for(key: ReaderKey, codes: Sequence[str], last_codes: Sequence[str]) -> list[str]:
    """Return second showings of earlier images, so that no method is over half of what a returning reader finds new.

    Each is of an added image's slice where that can be, and stays on later pages for as long as that image does.
    """
    decoys = [
        code
        for code, image in key.images.items()
        if image.decoy_for in codes and image.repeat_of in codes and code not in codes
    ]
    for added_code in excess_of_one_method(key, [*codes, *decoys], last_codes):
        added, repeated = key.images[added_code], {image.repeat_of for image in key.images.values()}
        candidates = [
            code
            for code in sorted(set(codes) & set(last_codes) - repeated)
            if not key.images[code].repeat_of and key.images[code].method != added.method
        ]
        if candidates := [code for code in candidates if key.images[code].case == added.case] or candidates:
            decoys.append(_second_showing(key, candidates[0], added_code))
    return decoys
