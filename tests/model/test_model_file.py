import errno
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from dimorph import InputError, load
from dimorph.io import files
from dimorph.model.model_file import dumps, loads, save

# Written by the first release. Every later one must open it.
FIRST = Path(__file__).with_name("model-version-1.json")


def test_the_first_format_opens_whole():
    estimator = load(FIRST)
    assert str(estimator.formula_) == "2.5*`wall dist`**2/ρ"
    assert list(estimator.feature_names_in_) == ["wall dist", "ρ"]
    assert (estimator.random_state, estimator.operators) == (7, ["+", "*", "/", "square"])
    before, after = json.loads(FIRST.read_bytes()), json.loads(dumps(loads(FIRST.read_bytes())))
    assert after["variance"] == pytest.approx(before.pop("variance"), rel=1e-15)
    for row, kept in zip(before.pop("front"), after["front"], strict=True):
        assert row.items() <= kept.items()
    before["options"]["settings"]["links"].remove("peeled")
    assert (before | {"version": after["version"]}).items() <= after.items()


def test_the_first_format_refuses_what_it_cannot_know():
    estimator, X = load(FIRST), pd.DataFrame({"wall dist": [2.0], "ρ": 5.0})
    with pytest.raises(InputError, match="without its uncertainty"):
        estimator.predict_interval(X)
    with pytest.raises(InputError, match="holds dates"):
        estimator.predict(X.assign(ρ=pd.Timestamp("2020-01-01")))
    assert not hasattr(estimator, "noise_")
    assert "<math" in estimator._repr_html_()


def test_a_saved_model_predicts_and_exports_without_numba(tmp_path):
    code = f"""
import sys, warnings, dimorph
warnings.simplefilter("ignore")
model = dimorph.load({str(FIRST)!r})
model.formula_.export("fortran"), model.front_, model.save({str(tmp_path / "copy.json")!r})
print(model.predict([[2, 5]]), sorted({{"numba", "sympy", "matplotlib"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2.] []\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "[" * 100_000, "not a dimorph model, or a damaged one"),
        (lambda text: '{"a": 1}', "not a dimorph model"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "upgrade dimorph"),
        (lambda text: text.replace('"chosen"', '"x"'), "chosen is missing"),
        (lambda text: text.replace('"min": ', '"min": NaN, "x": '), r"variables\[0\].min"),
        (lambda text: text.replace("2.5*", "__import__(os)*"), "no function '__import__'"),
        (lambda text: text.replace("2.5*", ""), "front.* is not valid"),
    ],
)
def test_a_damaged_or_newer_file_is_explained(tmp_path, change, message):
    path = tmp_path / "model.json"
    path.write_text(change(FIRST.read_text()))
    with pytest.raises(InputError, match=f"model.json: .*{message}"):
        load(path)


def test_settings_that_this_release_refuses_do_not_lock_the_formula_away(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(FIRST.read_text().replace('"population": 32', '"population": "many"'))
    with pytest.warns(UserWarning, match="default settings"):
        assert load(path).formula_ == load(FIRST).formula_


def _damage(document, rng):
    """Replaces or removes one value, anywhere in the document."""
    while True:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        if not (document[key] and isinstance(document[key], dict | list) and rng.random() < 0.8):
            break
        document = document[key]
    values = [None, True, -1, 0, 3, 10**400, 1e999, 0.5, "", "x", "\ud800", [], {}, [[]], ["1/"]]
    if rng.random() < 0.2:
        del document[key]
    else:
        document[key] = rng.choice(values)


@pytest.mark.filterwarnings("ignore:a further search")
def test_fuzzed_files_give_a_working_model_or_a_clear_error():
    from dimorph.options import Options
    from dimorph.report.assessment import Assessment
    from dimorph.report.sentences import verdict

    rng, text = random.Random(0), FIRST.read_bytes()
    count, accepted = 100_000 if os.environ.get("DIMORPH_THOROUGH") else 2000, 0
    for _ in range(count):
        if rng.random() < 0.3:
            at = rng.randrange(len(text))
            content = text[:at] + rng.randbytes(rng.randrange(2)) + text[at + rng.randrange(3) :]
        else:
            _damage(document := json.loads(text), rng)
            content = json.dumps(document)
        try:
            (model,) = loads(content).models
            Options.from_json(model.options)
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert "\n".join(verdict(Assessment(model))).encode()
            assert loads(dumps(model)).models[0].entry().formula == model.entry().formula
            accepted += 1
    assert 0 < accepted < count / 2


def test_a_full_disk_leaves_the_last_good_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.json"
    path.write_text("the last good one")
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        save(loads(FIRST.read_bytes()), path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [
        ("model.json", "the last good one")
    ]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and modes")
def test_saving_keeps_a_link_and_a_private_mode(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    save(loads(FIRST.read_bytes()), link)
    assert link.is_symlink()
    assert (real.stat().st_mode & 0o777, loads(real.read_bytes()).models[0].training.rows) == (
        0o600,
        12,
    )
