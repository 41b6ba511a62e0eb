"""SQL for the ways that numbers and dates are written. Each gives NULL where it does not apply."""

from __future__ import annotations

from gpuboost.data.reading.sheet import literal

_GAPS = " \u00a0\u202f'\u2019"  # What stands between thousands, besides the other mark.
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%y", "%d-%b-%Y")

LIKE_A_NUMBER = rf"[^\pL\d]*\d[\d.,{_GAPS}]*([eE][+-]?\d+)?[^\pL\d]*"
LIKE_A_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})([T ].*)?"
)

# A code (PC 17599, 85123A, 4F-77, 02134-1001) has letters or parts, and is not an amount.
LIKE_A_CODE = r"#?\pL[\pL\d ./_#-]*\d[\pL\d ./_-]*|\d{4,}[ -]?[A-Z]{1,2}|\d+-?[A-Z]+-?\d[A-Z\d-]*"
LIKE_A_CODE += r"|\d{4,}([-/_]\d+)+|\d+([-/_]\d+)*[-/_]\d{4,}([-/_]\d+)*"
_BEFORE_AMOUNTS = (
    "usd|eur|gbp|jpy|chf|cad|aud|nzd|inr|cny|rmb|sek|nok|dkk|pln|czk|brl|mxn|rub|zar|rs|rp|kr"
    r"|about|approx|around|ca\.|circa|over|under|above|below|up to|\pL+ than|at least|min|max"
)
_UNITS = "[KMGWVL]|[KM][GMW]|[KMGT]B|CM|ML|LB|OZ|FT|CC|HP|HZ"
LIKE_AN_AMOUNT = rf"(?i:{_BEFORE_AMOUNTS})\.? ?{LIKE_A_NUMBER}|\d+ ?({_UNITS})"
LIKE_A_MEASURE = rf"{LIKE_AN_AMOUNT}|[\pL]*\p{{Sc}}{LIKE_A_NUMBER}|{LIKE_A_NUMBER}\pL[\pL/.²³]*"
LIKE_A_BAND = (
    r"[<>≤≥]=? ?[\d.,]+|[\d.,]+ ?(\+|- ?[\d.,]+)|[\[(]-?[\d.]+, ?-?[\d.]+[\])]"  # <25, 65+
)


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def as_word(text: str) -> str:
    """The text as one can copy it from a message: short, on one line, with nothing invisible."""
    return rf"trim(left(trim(regexp_replace({text}, '[\pZ\pC]+', ' ', 'g')), 60))"


def is_number(text: str, mark: str) -> str:
    """Whether the text is a number with this decimal mark, with or without thousands marks."""
    grouped = rf"[1-9]\d{{0,2}}([{_thousands(mark)}]\d{{3}})+"
    digits = rf"({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+"
    return matches(text, rf"[+\-\x{{2212}}]?(({digits})([eE][+-]?\d+)?|(?i:inf|infinity))")


def number(cell: str, text: str, mark: str) -> str:
    """`cell` is the raw cell, and `text` the same with its blanks trimmed."""
    bare = f"regexp_replace({text}, {literal(f'[{_thousands(mark)}]')}, '', 'g')"
    plain = f"replace(replace({bare}, ',', '.'), '\u2212', '-')"
    careful = f"CASE WHEN {is_number(text, mark)} THEN try_cast({plain} AS DOUBLE) END"
    return careful if mark == "," else f"coalesce({plain_number(cell)}, {careful})"


def plain_number(cell: str) -> str:
    """DuckDB's cast, which is quick. Alone, it would read the label 18_25 as 1825."""
    return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({cell} AS DOUBLE) END"


def boolean(text: str) -> str:
    return f"CASE lower({text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END::DOUBLE"


def dates(text: str, given_format: str | None) -> dict[str, str]:
    """Seconds since 1970, in UTC, for the given format, or else for day first and month first."""
    stamp = f"epoch(try_cast({text} AS TIMESTAMPTZ))"
    year_first = f"CASE WHEN {matches(text, '[0-9]{4}[-/].*')} THEN {stamp} END"

    def parsed(formats: list[str]) -> str:
        return f"epoch(try_strptime({text}, [{', '.join(map(literal, formats))}]))"

    if given_format:
        # DuckDB is lenient: its %Y takes 24 for the year 24, and its %Y%m%d fits 453191.
        time = f"try_strptime({text}, {literal(given_format)})"
        is_exact = (
            f"CASE WHEN {matches(text, '[0-9]+')} THEN strftime({time}, {literal(given_format)}) "
            f"= {text} ELSE year({time}) >= 100 OR {matches(text, '.*00[0-9][0-9].*')} END"
        )
        return {
            given_format: f"coalesce(CASE WHEN {is_exact} THEN epoch({time}) END, {year_first})"
        }

    def ordered(first: str, second: str) -> str:
        days = [mark.join((first, second, year)) for mark in "/-" for year in ("%y", "%Y")]
        days += ["%d.%m.%y", "%d.%m.%Y", "%Y.%m.%d", *_NAMED_MONTHS]
        others = parsed([day + time for time in _TIMES for day in days])
        return f"coalesce({year_first}, CASE WHEN {matches(text, LIKE_A_DATE)} THEN {others} END)"

    return {"%d/%m/%Y": ordered("%d", "%m"), "%m/%d/%Y": ordered("%m", "%d")}


def _thousands(mark: str) -> str:
    return _GAPS + ("," if mark == "." else ".")
