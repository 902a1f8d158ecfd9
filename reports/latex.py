"""report.tex for pdflatex, with tables, figures, a methods paragraph and BibTeX that a paper can take singly."""

from functools import partial
from pathlib import Path

from ldct_bench import Report, register
from ldct_bench.store.results import Results

from .content import Content, content
from .formats.templating import environment
from .formats.tex import bibtex, cited, tex
from .formats.tex_table import tex_table
from .layout.document import Table


def write_latex(report: Content, tag: str, folder: Path) -> None:
    document = report.document
    env = environment(
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        keep_trailing_newline=True,
    )
    env.filters["tex"] = tex
    env.filters["cited"] = partial(cited, references=document.references)
    files = {
        "report.tex": env.get_template("report.tex").render(document=document, tag=tag),
        "methods.tex": cited(document.methods_paragraph, document.references) + "\n",
        "references.bib": "\n".join(map(bibtex, document.references)),
    }
    files |= {f"tables/{t.name}.tex": str(tex_table(t, f"tab:{t.name}-{tag}")) for t in document.all(Table)}
    for subfolder in ("tables", "figures"):
        (folder / subfolder).mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name, figure in report.saved_figures.items():
        (folder / "figures" / f"{name}.pdf").write_bytes(figure.pdf)


@register("latex")
class Latex(Report):
    def write(self, results: Results, folder: Path) -> None:
        write_latex(content(results), results.tag, folder)
