"""Draw the chart of docs/performance.md: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import argparse
from pathlib import Path

from benchmarks.results import Results

_OURS, _PEER, _FLOOR = "#1f6feb", "#8c959f", "#d0d7de"
_BARS = {
    "floor": ("psql \\copy to local disk (the floor)", _FLOOR),
    "postgres": ("etl-feed, Postgres script", _OURS),
    "csv": ("etl-feed, CSV", _OURS),
    "parquet": ("etl-feed, Parquet", _OURS),
    "mssql": ("etl-feed, SQL Server script", _OURS),
    "pg_dump": ("pg_dump, gzip -1 and sftp", _PEER),
    "dlt-parquet": ("dlt with ConnectorX, Parquet", _PEER),
    "dlt-csv": ("dlt with ConnectorX, CSV", _PEER),
    "airflow-hooks": ("Airflow's hooks and zipfile, CSV", _PEER),
}
_WIDTH, _LABELS, _LONGEST_BAR, _TOP, _ROW = 820, 250, 380, 62, 28


def draw(results: Results) -> str:
    names = sorted(results.measured(_BARS), key=results.median)
    height = _TOP + _ROW * len(names) + 8
    title = f"{results.rows:,} rows from Postgres to an SFTP server"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
        ' role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',  # readable on a dark page too
        f'<text x="16" y="26" font-weight="bold">{title}</text>',
        '<text x="16" y="46" fill="#59636e">Time, multiple of the floor, and peak memory. Shorter is better.</text>',
    ]
    for position, name in enumerate(names):
        (label, colour), top = _BARS[name], _TOP + _ROW * position
        length = round(_LONGEST_BAR * results.median(name) / results.median(names[-1]))
        figures = f"{results.median(name):.1f} s, {results.ratio(name):.2f}&#215;, {results.peak_mb(name):,.0f} MB"
        parts += [
            f'<text x="{_LABELS - 8}" y="{top + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 8}" y="{top + 15}">{figures}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    args.chart.write_text(draw(Results.read(args.results)))
