"""Users' code lists, checked by the codes that they match."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pancrisk.errors import InputError
from pancrisk.records.code_lists import read_code_list
from pancrisk.records.concepts import resolve_concepts
from pancrisk.records.matching import Matcher
from pancrisk.records.source import CodeMapping
from pancrisk.spec.concepts import ConceptSpec
from pancrisk.spec.concepts.systems import normalize_code
from pancrisk.spec.concepts.user_entries import parse_entries
from pancrisk.spec.loading import load_study


def filter_matching(spec, system, codes):
    matcher = Matcher({"target": spec})
    mappings = {
        code: CodeMapping("", codes=((system, normalize_code(system, code)),)) for code in codes
    }
    return [code for code, mapping in mappings.items() if matcher(mapping)]


def load_list(tmp_path, text, **settings):
    (tmp_path / "list.csv").write_text(text, encoding="utf-8")
    spec = ConceptSpec.model_validate({"file": "list.csv", **settings})
    return resolve_concepts({"target": spec}, tmp_path)["target"]


@pytest.mark.parametrize(
    ("system", "entry", "matched", "unmatched"),
    [
        ("ICD10", "E10-E14", "E10 E11.9 E149", "E09 E15"),
        ("ICD10", "e10 – 14", "E10 E149", "E15"),
        ("ICD10", "C25.0 to C25.3", "C25.0 C253", "C25.4 C25"),
        ("ICD10", "C25.7-.9", "C25.7 C25.9", "C25.4"),
        ("ICD10", "C25.7-C26", "C25.8 C26 C26.9", "C25.4 C27"),
        ("ICD10", "C00-D09", "C00 C7A.01 C97 D09.9", "B99 D10"),
        ("ICD10", "E11.x", "E11 E11.9", "E10.9"),
        ("ICD10", "E11%, K86.1; C25.-", "E11.9 K86.1 C25.2", "K86.0"),
        ("ICD10", "E1[0-1,3].2", "E10.2 E11.21 E13.2", "E12.2 E11.9"),
        ("ICD10", "T36.0X1A", "T360X1A", "T360X2A"),
        ("ICD9CM", "250.x0 250.x2", "250.00 250.92", "250.01 250.93"),
        ("ICD9CM", "150-159.0", "150.1 157 159.0", "149 159.1"),
        ("CPT4", "48140-48155", "48140 48150 48155", "48156 48139"),
        ("READ", "J671.00", "J671. J671.11 J671", "J6710 J67.. j671."),
        ("READ", "J6710", "J671000", "J671.00"),
        ("READ", "B17..%", "B17.. B170.00 B17z.", "B1... B18.."),
        ("READ", "G2…", "G2...00", "G20.."),
        ("SNOMED", "<< 73211009 |Diabetes mellitus|", "73211009", "44054006"),
    ],
)
def test_entry_matches_the_codes_that_it_denotes(system, entry, matched, unmatched):
    spec = ConceptSpec(codes={system: parse_entries(system, entry)})
    assert filter_matching(spec, system, f"{matched} {unmatched}".split()) == matched.split()


@given(st.lists(st.integers(0, 999), min_size=3, max_size=3))
def test_range_matches_exactly_the_codes_between_its_bounds(numbers):
    first, last, code = (f"K{number // 10:02}.{number % 10}" for number in numbers)
    first, last = sorted([first, last])
    spec = ConceptSpec(codes={"ICD10": parse_entries("ICD10", f"{first}-{last}")})
    assert bool(filter_matching(spec, "ICD10", [code])) == (first <= code <= last)


@pytest.mark.parametrize(
    ("system", "entry"),
    [
        ("ICD10", "157.0"),
        ("ICD10", "E14-E10"),
        ("ICD10", "pancreatic cancer"),
        ("ICD9CM", "C25"),
        ("ICD9CM", "42.1"),
        ("LOINC", "45484"),
        ("ATC", "A2BC"),
        ("OMOP", "201,826"),
        ("READ", "J671.000"),
    ],
)
def test_study_rejects_entry_that_can_match_nothing(tmp_path, system, entry):
    study = tmp_path / "study.toml"
    study.write_text(
        f'[concepts.target]\ncodes = {{ {system} = ["{entry}"] }}\n[outcome]\nevent = "y"\n'
        '[predictors]\ncandidates = ["x"]\n[[models]]\nkind = "logistic"\n'
    )
    with pytest.raises(InputError, match=r"concepts\.target.*(could match nothing|is empty)"):
        load_study(study)


@pytest.mark.parametrize(
    "text",
    [
        "code,exclude\nC25,\nC25.4,yes\n",
        "Code,Include\nC25,1\nC25.4,0\n",
        "code,include\nC25,no\nC25.0,yes\nC25.9,yes\nC25.4,no\n",
        "code,Include descendants\nC25,false\nC25.0,true\nC25.9,\n",
        "code_1,code_2\nC25.0,C25.9\nC25.1,\n",
        "code from,code to\nC25.0,C25.3\nC25.9,\n",
        'code\n"C25.0, C25.9"\n',
        "Concept,Code\nTarget,C25.0\nOther,C25.4\ntarget,C25.9\n",
        "concept,code\ntarget,C25.0\nother,C25.4\ntarget,C25.9\n",
    ],
)
def test_table_layouts_select_the_same_codes(tmp_path, text):
    spec = load_list(tmp_path, text, system="ICD10")
    assert filter_matching(spec, "ICD10", ["C25.0", "C25.4", "C25.9"]) == ["C25.0", "C25.9"]


def test_each_column_named_after_a_system_is_read(tmp_path):
    spec = load_list(tmp_path, "name,ICD-9 codes,ICD-10 codes\npancreas,157,C25\nliver,,C22\n")
    assert spec.codes == {"ICD9CM": ("157",), "ICD10": ("C25", "C22")}


def test_atlas_csv_keeps_descendants_and_exclusions(tmp_path):
    spec = load_list(
        tmp_path,
        "Concept ID,Concept Code,Vocabulary,Exclude,Descendants\n"
        "4180793,363418001,SNOMED,false,true\n4311765,94459006,SNOMED,true,false\n"
        "903651,OMOP5181836,OMOP Extension,false,false\n",
    )
    assert spec.codes == {"OMOP": ("4180793+", "903651"), "SNOMED": ("363418001+",)}
    assert spec.exclude == {"OMOP": ("4311765",), "SNOMED": ("94459006",)}


def test_gold_medcodes_beside_read_codes_need_a_system(tmp_path):
    text = "readcode,medcode\nB17..00,8166\n"
    with pytest.raises(InputError, match='system = "READ"'):
        load_list(tmp_path, text)
    assert load_list(tmp_path, text, system="READ").codes == {"READ": ("B17..00",)}
    aurum = load_list(tmp_path, "cleansedreadcode,medcodeid\nB17..00,482625011\n")
    assert aurum.codes == {"MEDCODE": ("482625011",)}


@pytest.mark.parametrize(
    ("system", "codes", "message"),
    [
        ("ICD9CM", ["157.0", "42"], "row 3: '42' is not a valid ICD9CM code"),
        ("ICD10", ["C25", "#NAME?"], "row 3"),
        ("SNOMED", ['"363,418,001"'], "row 2"),
        ("MEDCODE", ["1.22252E+15"], "row 2"),
        ("MEDCODE", [f"{n}222521000000110" for n in "123"], "rounded them"),
    ],
)
def test_codes_changed_by_a_spreadsheet_are_rejected(tmp_path, system, codes, message):
    path = tmp_path / "list.csv"
    path.write_text("code,term\n" + "".join(f"{code},a term\n" for code in codes))
    with pytest.raises(InputError, match=message):
        read_code_list(path, system)


def test_undecided_include_cell_is_rejected(tmp_path):
    with pytest.raises(InputError, match="row 3: include must be yes or no"):
        load_list(tmp_path, "code,include\nC25,yes\nC24,maybe\n", system="ICD10")


def test_list_of_other_concepts_is_rejected(tmp_path):
    text = "concept,code\npancreas,C25.0\npancreas,C25.9\ndiabetes,E10\ndiabetes,E11\n"
    with pytest.raises(InputError, match="several concepts, and none is target"):
        load_list(tmp_path, text, system="ICD10")


@pytest.mark.parametrize("labels", ["abcdefgh", "aaaaaaaa", "aabbcdef"])
def test_concept_column_of_descriptions_selects_every_row(tmp_path, labels):
    rows = "".join(f"{label},K8{index}\n" for index, label in enumerate(labels))
    spec = load_list(tmp_path, f"concept,code\n{rows}", system="ICD10")
    assert spec.codes == {"ICD10": tuple(f"K8{index}" for index in range(8))}


STORED_MARKER = {
    "marker": ConceptSpec(
        codes={"LOINC": ["24108-3"]}, include=["alp"], unit="U/mL", plausible=(0, 1000)
    )
}


@pytest.mark.parametrize(
    ("replace", "codes", "include"),
    [(False, ("24108-3", "2006-5"), ("alp",)), (True, ("2006-5",), ())],
)
def test_site_codes_keep_the_unit_and_limits_of_a_stored_concept(replace, codes, include):
    changes = {"marker": ConceptSpec(codes={"LOINC": ["2006-5"]}, replace=replace)}
    marker = resolve_concepts(changes, base=resolve_concepts(STORED_MARKER))["marker"]
    assert (marker.codes, marker.include) == ({"LOINC": codes}, include)
    assert (marker.unit, marker.plausible) == ("U/mL", (0, 1000))


def test_site_cannot_change_the_unit_of_a_stored_concept():
    with pytest.raises(InputError, match="needs its values in U/mL"):
        resolve_concepts(
            {"marker": ConceptSpec(unit="kU/mL")}, base=resolve_concepts(STORED_MARKER)
        )
