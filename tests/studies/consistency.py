"""Checks that a report gives each quantity one value, and each exhibit a denominator."""

import re
from collections import defaultdict

from pancrisk.document.disclosure_control import get_phrase_text
from pancrisk.report.rendering.layout import find_block, find_section, iter_blocks

_RULE_SENTENCE = re.compile(
    r"by the rule “(?P<rule>.+?)” would flag (?P<flagged>.+?) of (?P<people>.+?) people.*?"
    r"Sensitivity was (?P<sensitivity>.+?) and .*?\(PPV\) (?P<ppv>.+?)\. "
    r"People flagged for each case found: (?P<ratio>.+?)\.(?: |$)"
)
_WITHOUT_DENOMINATOR = {"flow", "row-flow", "sample-size"}


def read_rows(document, section_name, table_name):
    """Return a table's rows as {(heading, label): {column: cell}}, or {} if it is absent."""
    table = find_block(document, section_name, "report_table", table_name)
    rows, heading = {}, None
    for row in table["rows"] if table else ():
        if isinstance(row, dict):
            heading = row["text"]
        else:
            columns = map(get_phrase_text, table["columns"][1:])
            rows[heading, get_phrase_text(row[0])] = dict(zip(columns, row[1:], strict=True))
    return rows


def collect_quantities(document):
    """Return, for each quantity, the text of every occurrence by its location."""
    quantities = defaultdict(dict)

    def record(quantity, location, cell):
        if cell is not None:
            quantities[quantity][location] = get_phrase_text(cell)

    for section, table in [("summary", "summary"), ("yield", "yield"), ("yield", "accuracy")]:
        for (_, rule), cells in read_rows(document, section, table).items():
            for column, cell in cells.items():
                record((rule.lower(), column), table, cell)
    summary = find_section(document, "summary")["blocks"]
    for location, phrase in [
        ("lead", summary[0]["words"]),
        ("abstract", document["findings"]["yield"]),
    ]:
        sentence = _RULE_SENTENCE.search(get_phrase_text(phrase))
        columns = {"flagged": "Flagged", "sensitivity": "Sensitivity", "ppv": "PPV"}
        for group, column in (columns | {"ratio": "Flagged for each one found"}).items():
            record((sentence["rule"], column), location, sentence[group])
        record(((None, "Everyone"), "People"), location, sentence["people"])
    for table in ("equity", "subgroups"):
        for group, cells in read_rows(document, table, table).items():
            sample, cases, *_ = cells.values()
            record((group, "People"), table, sample)
            record((group, "Cases"), table, cases)
            if group == (None, "Everyone"):
                for column in ("Flagged", "Sensitivity", "PPV"):
                    record((sentence["rule"], column), table, cells.get(column))
                for column in ("AUC", "Observed/expected", "Calibration slope"):
                    record(column.lower(), table, cells.get(column))

    saved = next(model for model in document["models"] if model.get("file") == "model.json")
    keys = {
        "discrimination": "auc",
        "slope": "calibration slope",
        "observed_expected": "observed/expected",
    }
    for key, quantity in keys.items():
        record(quantity, "results.json", saved["validated"].get(key))
    (headline,) = (block["items"] for block in summary if block["type"] == "headline")
    performance = read_rows(document, "performance", "performance")
    for location, items in [
        ("headline", headline),
        ("performance", [(label, cells["Validated"]) for (_, label), cells in performance.items()]),
    ]:
        for label, cell in items:
            for quantity in keys.values():
                if quantity in label.lower():
                    record(quantity, location, cell)
    record(
        "auc",
        "abstract",
        re.search(r"AUC was (.+?\))", get_phrase_text(document["findings"]["performance"]))[1],
    )
    if figure := find_block(document, "subgroups", "figure", "subgroups"):
        record("auc", "forest plot", figure["charts"][0]["rows"][-1]["value"])
    for (_, label), cells in read_rows(document, "paper", "beside").items():
        if label == "Discrimination, validated":
            record("auc", "beside the paper", cells["This report"])
    for section in document["sections"]:
        for block in section["blocks"]:
            for size in re.findall(r"needs ([\d,]+) people", get_phrase_text(block.get("words"))):
                record("required sample size", section["name"], size)
    return quantities


def assert_consistent(document):
    quantities = collect_quantities(document)
    assert {
        quantity: locations
        for quantity, locations in quantities.items()
        if len(set(locations.values())) > 1
    } == {}
    assert len(quantities["auc"]) >= 5
    assert sum(len(locations) > 1 for locations in quantities.values()) >= 8
    exhibits = [*iter_blocks(document, "report_table"), *iter_blocks(document, "figure")]
    unstated = {
        exhibit["name"]
        for exhibit in exhibits
        if not (exhibit["denominator"] or exhibit.get("prose"))
    }
    assert unstated <= _WITHOUT_DENOMINATOR
    if document["small_counts"] == "show":
        _assert_parts_match_totals(document)


def _assert_parts_match_totals(document):
    subgroups = read_rows(document, "subgroups", "subgroups")
    total_row = subgroups.pop((None, "Everyone"))
    person_count, case_count = (cell["count"] for cell in list(total_row.values())[:2])
    partitions = defaultdict(list)
    for (heading, _), cells in subgroups.items():
        partitions[heading].append(cells)
    if periods := read_rows(document, "timing", "calendar-periods"):
        partitions["calendar periods"] = list(periods.values())
    for heading, parts in partitions.items():
        counts = [[cell["count"] for cell in list(part.values())[:2]] for part in parts]
        assert list(map(sum, zip(*counts, strict=True))) == [person_count, case_count], heading
        ratios = [part["Observed/expected"]["estimate"] for part in parts]
        if None not in ratios and len(ratios) > 1:
            assert min(ratios) <= total_row["Observed/expected"]["estimate"] <= max(ratios), heading
    if lead_times := read_rows(document, "timing", "lead-time"):
        assert sum(cells["Cases"]["count"] for cells in lead_times.values()) == case_count
