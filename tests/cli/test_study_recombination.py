import json
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

from dimorph.cli.main import app
from dimorph.errors import InputError
from dimorph.studies.recombination import Setting, experiments, run_settings, tables


def study(options, *more):
    arguments = ["study", "recombination", *options.split(), *map(str, more)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_one_setting_as_json():
    result = study("--block 2 --mutation-rate 0.0001 --runs 3 --generations 120 --seed 4 --json")
    sexual, asexual = json.loads(result.stdout)
    assert (sexual["reproduction"], asexual["reproduction"]) == ("sexual", "asexual")
    assert 55 < sexual["generations_to_converge"] < 85
    assert sexual["final_fitness"] > 0.99
    assert asexual["generations_to_converge"] is None
    assert 0.75 < asexual["final_fitness"] < 0.99
    assert (sexual["genome_length"], sexual["population"], sexual["runs"]) == (200, 500, 3)
    assert "Seed 4" in result.stderr


def test_the_files_hold_the_printed_result(tmp_path):
    folder = tmp_path / "new" / "folder"
    options = "--block 3 --genome-length 30 --crossover block --generations 9 --json --out"
    sexual, _ = json.loads(study(options, folder).stdout)
    curves = pd.read_csv(folder / "curves.csv").query("crossover == 'block'")
    assert curves.generation.tolist() == list(range(10))
    assert curves.fitness.iloc[-1] == pytest.approx(sexual["final_fitness"], abs=1e-6)
    assert ((curves.lowest <= curves.fitness) & (curves.fitness <= curves.highest)).all()
    assert (folder / "setting.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_table_in_the_folder_is_not_replaced(tmp_path):
    options = "--block 1 --genome-length 8 --generations 3 --runs 1 --out"
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv.*--force"):
        study(options, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
    study(options, tmp_path, "--force")
    assert (tmp_path / "summary.csv").read_text() != "mine"


def test_the_whole_study_in_miniature(tmp_path):
    result = study("--extended --population 10 --generations 3 --runs 1 --out", tmp_path)
    figures = {"figure1", "figure2", "information", "plateau", "mutation_rates", "remedy"}
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    counts = pd.read_csv(tmp_path / "summary.csv").experiment.value_counts()
    assert (counts["figure1"], counts["figure2"]) == (4, 40)
    assert "Largest gap" in result.stdout
    assert "whole blocks" in result.stdout


def test_the_highest_bearable_rate_lies_between_two_that_were_run():
    base = Setting("none", 1, 100, 0, population=100, generations=200)
    outcomes = run_settings([replace(base, mutation_rate=m) for m in (0.003, 0.02, 0.08)], 1)
    best, _, to_99, to_75 = tables.text([("mutation_rates", o) for o in outcomes]).split()[-4:]
    assert float(best) == float(to_99) == 0.3
    assert 2 < float(to_75) < 8


def test_fixed_mb_gives_every_block_size_the_same_products():
    settings = experiments.extended(500, 2500)["fixed_mb"]
    assert {round(each.block * each.mutation_rate, 9) for each in settings} == {0.0005, 0.005}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mutation-rate 1.5", "from 0 to 1"),
        ("--mutation-rate -0.1", "from 0 to 1"),
        ("--mutation-rate nan", "from 0 to 1"),
        ("--block 7 --genome-length 100", "does not divide"),
        ("--block 0", "block size"),
        ("--genome-length 0", "genome length"),
        ("--population 1", "population"),
        ("--population 1000000000000", "population of 1,000,000,000,000 .* memory"),
        ("--block 2 --generations 1000000000000000", "memory"),
        ("--runs 1000000000000", "memory"),
        ("--runs 0", "runs"),
        ("--generations 0", "generations"),
        ("--seed -1", "seed"),
        ("--jobs 0", "jobs"),
        ("--extended --block 2", "--extended"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        study(options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_is_no_folder_to_write_in(tmp_path):
    (tmp_path / "notes").write_text("keep")
    with pytest.raises(InputError, match="is a file"):
        study("--out", tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "keep"
