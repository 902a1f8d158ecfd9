"""index.html: one file that works offline."""

import base64
import io
from pathlib import Path

from markupsafe import Markup, escape
from PIL import Image

from ldct_bench import Report, register
from ldct_bench.store.results import Results

from .parts.content import content, drawing
from .parts.document import Figure
from .parts.templating import TEMPLATES, environment, with_citations
from .parts.viewer import viewer_data


def embedded(figure: Figure) -> str:
    """Charts as vectors; scans losslessly, since a lossy codec is a denoiser too."""
    saved: io.BytesIO | Path
    if isinstance(figure.drawing, Path):
        saved = figure.drawing.with_suffix(".png")
    elif figure.has_images:
        figure.drawing.savefig(saved := io.BytesIO(), format="png", dpi=240, pil_kwargs={"compress_level": 0})
    else:
        figure.drawing.savefig(vectors := io.BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(vectors.getvalue()).decode()}"
    packed = io.BytesIO()
    Image.open(saved).convert("RGB").save(packed, "webp", lossless=True, method=1, quality=25)
    return f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"


@register("html")
class HtmlPage(Report):
    def write(self, results: Results, folder: Path) -> None:
        found = content(results)
        references = found.document.references
        env = environment(autoescape=True)
        env.filters["embedded"] = embedded
        env.filters["cited"] = lambda text: Markup(
            with_citations(text, references, escape, lambda n, _: f'<a href="#reference-{n}">[{n}]</a>')
        )
        viewer = viewer_data(found.summary, found.cases, found.summary.home.ranking()[0]) if found.cases else None
        assets = {
            name: Markup((TEMPLATES / name).read_text(encoding="utf-8"))
            for name in ("page.css", "page.js", "viewer.js")
        }
        with drawing():
            page = env.get_template("page.html").render(
                document=found.document, rankings=found.rankings, viewer=viewer, assets=assets
            )
        (folder / "index.html").write_text(page, encoding="utf-8")
