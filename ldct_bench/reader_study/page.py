"""An offline page that shows a run's images blinded."""

from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ldct_bench.core.threads import in_threads, one_blas_thread
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.body import body_box, enclosing
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.reader_study.images import case_number, is_test, shown_hu
from ldct_bench.store.folder import read_array
from ldct_bench.store.reader_key import Page, ReaderKey
from ldct_bench.viewer import stage

_HERE = Path(__file__).parent
_SCRIPTS = ("ratings.js", "order.js", "page.js")


def _body(summary: Summary, case: str) -> tuple[slice, slice]:
    """Return the box around a case's body. No method's output decides it."""
    if is_test(case):
        return body_box(summary.results.reference_hu(case_number(case)))
    stack = read_array(summary.results.folder.applied_input(case_number(case)))
    return body_box(stack[len(stack) // 2])


def _deflated(summary: Summary, case: str, box: tuple[slice, slice], method: str) -> bytes:
    """Pack an image for the viewer. It is empty if the run has no such image."""
    hu = shown_hu(summary, case, method)
    return b"" if hu is None else stage.deflated(hu[box])


def render_page(summary: Summary, key: ReaderKey, page: Page) -> str:
    """Return the page's HTML.

    All images of a case have one size in pixels and in bytes, and their names and order follow from random codes.
    """
    images = {code: key.images[code] for code in sorted(page.codes)}
    criteria = {name: key.criteria_of(images[page.codes[0]])[name] for name in page.criteria}
    boxes = {case: _body(summary, case) for case in dict.fromkeys(image.case for image in images.values())}
    names = {
        pair: f"p{n}"
        for n, pair in enumerate(
            dict.fromkeys((blinded.case, m) for blinded in images.values() for m in blinded.methods)
        )
    }
    pictures, cases = dict[str, str](), list[dict[str, Any]]()
    for case, box in boxes.items():
        methods_by_name = {name: method for (other, method), name in names.items() if other == case}
        with one_blas_thread():
            deflated = in_threads(partial(_deflated, summary, case, box), list(methods_by_name.values()))
        streams = {name: stream for name, stream in zip(methods_by_name, deflated, strict=True) if stream}
        pictures |= {name: stage.packed(stream, max(map(len, streams.values()))) for name, stream in streams.items()}
        protocol = summary.tested[case_number(case)].protocol if is_test(case) else summary.primary_block.protocol
        cases.append({"box": stage.box_data(box), "window": protocol_named(protocol).display_window_hu})
    data = {
        "study": key.study,
        "frame": stage.box_data(enclosing(*boxes.values())),
        "cases": cases,
        "criteria": [{"name": name, **criterion.model_dump()} for name, criterion in criteria.items()],
        "scales": {  # of earlier pages too, whose grades a saved file may hold
            "ratings": [[name, len(criterion.grades)] for name, criterion in key.criteria.items()],
            "choices": [[name, 2] for name in key.choice_criteria],
        },
        "items": [
            {
                "code": code,
                "case": list(boxes).index(image.case),
                "pictures": [names[image.case, m] for m in image.methods],
                "after": image.repeat_of,
            }
            for code, image in images.items()
        ],
    }
    scripts = [stage.script(), *((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)]
    template: jinja2.Template = jinja2.Template(
        (_HERE / "page.html").read_text(encoding="utf-8"), autoescape=True, trim_blocks=True
    )
    return template.render(
        title=page.title,
        instructions=page.instructions,
        criteria=criteria,
        is_choice=any(image.other for image in images.values()),
        windows=stage.WINDOWS_HU,
        data=data,
        pictures=pictures,
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        script=Markup("\n".join(scripts)),
    )
