"""An experiment as one page that needs no other file."""

import base64
import json
import re
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from varinf.formats.text import write_text
from varinf.lab.text import table

if TYPE_CHECKING:
    from varinf.lab.results import Results

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums;
  display: block; overflow: auto }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ddd }
figure { margin: 2rem 0 } img { max-width: 100% } figcaption, p { color: #555 }
pre { background: #f6f6f6; padding: 1rem; overflow: auto }
"""


def write_report(results: "Results") -> Path:
    """Write the page, and each figure as SVG and PDF."""
    title, frame, manifest = escape(results.title), results.table, results.manifest
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f"<p>{len(frame)} of {manifest['runs']} runs. Work, seconds and errors are medians over all"
        " runs that gave a figure, converged or not. Seconds leave out compilation. A run is"
        " <i>outside</i> if its ln Z is not in the guaranteed interval, which is found only"
        " where the exact value is out of reach.</p>",
        results._repr_html_(),
    ]
    troubled = frame.assign(method=results.names("functional", "solver"))
    troubled = troubled[
        frame["converged"].eq(False).fillna(False) | frame["reference_error"].notna()
    ]
    if len(troubled):
        keys = ["model", "method", "status", "message", "reference_error"]
        counts = troubled[keys].fillna("").value_counts(sort=False).reset_index(name="runs")
        counts = counts.loc[:, counts.ne("").any()]
        page += ["<h2>Not converged, or failed</h2>", table(counts.to_dict("list"), "html")]
    (folder := results.folder / "figures").mkdir(exist_ok=True)
    for name, picture in results.figures().items():
        name, svg = re.sub(r"[^\w-]", "_", name), picture._repr_svg_()
        write_text(folder / f"{name}.svg", [svg])
        picture.save(folder / f"{name}.pdf")
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        caption = f"<figcaption>{escape(picture.caption)} (figures/{name}.svg, .pdf)</figcaption>"
        page.append(f'<figure><img alt="{name}" src="{source}">{caption}</figure>')
    for part in ("config", "versions"):
        text = escape(json.dumps(manifest[part], indent=1, ensure_ascii=False))
        page.append(f"<details><summary>{part}</summary><pre>{text}</pre></details>")
    write_text(path := results.folder / "report.html", [*page, "</html>"])
    return path
