"""Tables with a column of SMILES, as text or as Excel's workbooks. pandas parses them."""

import io
import re
from dataclasses import replace
from functools import partial
from typing import IO, Any

from .._extras import require
from .rdkit_files import from_smiles
from .structures import Entries, Structure, gather

_SMILES = re.compile("(?i)smiles|smi"), re.compile("(?i).*smiles.*")  # a column's name, best first


def workbook_entries(stream: IO[bytes]) -> Entries:
    require("pandas", "openpyxl")
    import pandas as pd

    sheets = pd.read_excel(stream, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    texts = [sheet.to_csv(header=False, index=False) for sheet in sheets.values()]
    for text in [each for each in texts if _header_line(each) is not None] or texts:
        yield from text_entries(io.StringIO(text))


def text_entries(stream: IO[str]) -> Entries:
    """A header, and then a row for each molecule. The other columns become its labels."""
    require("pandas")
    import pandas as pd

    text = stream.read()
    if (start := _header_line(text)) is None:
        raise ValueError(f"Name one column 'smiles'. The table starts with {text[:80]!r}")
    lines = text.split("\n")[start:]
    delimiter = max(",;\t|", key=re.sub(r'"[^"]*"', "", lines[0]).count)
    names = range(1 + max(line.count(delimiter) for line in lines))
    # Only this engine refuses a stray quote, which would swallow rows.
    options = {"engine": "python", "dtype": str, "na_filter": False, "skipinitialspace": True}
    try:
        table = pd.read_csv(io.StringIO("\n".join(lines)), sep=delimiter, names=names, **options)
    except pd.errors.ParserError as error:
        raise ValueError(f"It is not valid CSV. Is a quote unmatched? ({error})") from error
    width = table.iloc[0].count()  # of the header, past which pandas gives NaN
    header, *rows = table.apply(_tidy, delimiter=delimiter).to_numpy().tolist()
    exact, loose = ([n for n, key in enumerate(header) if each.fullmatch(key)] for each in _SMILES)
    found = exact or loose
    if len(found) != 1:
        raise ValueError(f"Name one column 'smiles'. The columns are: {', '.join(header)}")
    name = next((n for n, key in enumerate(header) if key.lower() in ("name", "id")), found[0])
    for row in filter(any, rows):
        yield row[name], partial(_parse_row, header[:width], row, found[0])


def _header_line(text: str) -> int | None:
    """A column named just so counts first, since a title above it may speak of SMILES too."""
    cells = [re.split(r'[" ]*[,;\t|][" ]*', f",{line},") for line in text.split("\n", 100)[:100]]
    found = (n for name in _SMILES for n, row in enumerate(cells) if any(map(name.fullmatch, row)))
    return next(found, None)


def _tidy(column: Any, delimiter: str) -> Any:
    """Stripped, and with points for decimal commas unless those could separate thousands."""
    cells = column.fillna("").str.strip()
    commas = cells[cells.str.fullmatch(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")]
    is_clear = delimiter == ";" or not commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
    if is_clear and not cells[1:].str.contains(r"\d\.\d").any():
        cells[commas.index] = commas.str.replace(",", ".")
    return cells


def _parse_row(header: list[str], row: list[str], column: int) -> Structure:
    if any(row[len(header) :]):
        raise ValueError(f"The row has more than the header's {len(header)} cells")
    pairs = [(key, row[n]) for n, key in enumerate(header) if key and n != column]
    return replace(from_smiles(row[column]), labels=gather(pairs))
